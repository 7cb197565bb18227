#pragma once

namespace ferry {

// PyTorch gives a back end a resolved copy of a conjugated or negated view, so whatever a
// collective writes to it is lost. This lets such views through to Ferry, and only to Ferry.
void letLazyViewsThrough();

} // namespace ferry

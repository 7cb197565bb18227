#pragma once

namespace ferry {

// PyTorch's c10d operators reach a back end through one kernel for each kind of device. Those for
// xpu come only with XCCL, and lag behind new operators. This adds the ones that are missing.
void addMissingXpuKernels();

} // namespace ferry

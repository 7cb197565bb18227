// The name and inputs under which the profiler and the flight recorder show a call.
#pragma once

#include <torch/csrc/distributed/c10d/Work.hpp>

namespace ferry {

struct Label {
    c10d::OpType type;
    const char *name;
    at::TensorList inputs;
    int peer = -1; // a message's other end, if that is known
};

} // namespace ferry

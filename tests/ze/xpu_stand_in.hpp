// Gives a torch that was built without XPU just enough of an "xpu" device for the back end, on
// Intel's SYCL runtime as in the real one.
#pragma once

#include <c10/core/Allocator.h>
#include <c10/core/Stream.h>
#include <sycl/sycl.hpp>

namespace stand_in {

sycl::queue &currentQueue(c10::Device device);
bool isRecording(const sycl::queue &queue);
c10::Allocator *deviceAllocator();

} // namespace stand_in

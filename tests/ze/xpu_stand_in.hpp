// Gives a torch that was built without XPU just enough of an "xpu" device for the back end, on
// Intel's SYCL runtime as in the real one.
#pragma once

#include <c10/core/Allocator.h>
#include <c10/core/Stream.h>
#include <sycl/sycl.hpp>

namespace stand_in {

sycl::queue &queueOf(const c10::Stream &stream);
sycl::queue &currentQueue(c10::Device device);
// No pool hands this stream out.
c10::Stream captureStream(c10::Device device);

c10::Allocator *deviceAllocator();
// Lets other graphs have the blocks that were allocated during that graph's capture.
void releaseMemoryOfGraph(int graph);

bool isRecording(const sycl::queue &queue);
// Gives the graph's number, or 0. Only one is captured at a time.
int graphRecordedBy(const sycl::queue &queue);

} // namespace stand_in

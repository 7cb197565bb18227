#include "cuda_streams.hpp"

#include "accelerator.hpp"

#include <c10/core/DeviceGuard.h>
#include <c10/core/impl/VirtualGuardImpl.h>

namespace ferry {
namespace {

constexpr int kRelaxedMode = 2;      // CU_STREAM_CAPTURE_MODE_RELAXED
constexpr unsigned kNonBlocking = 1; // cudaStreamNonBlocking
constexpr int kHighPriority = -1;
constexpr int kPoolStreams = 32;

// Finds c10::cuda::CUDAStream::stream(). A CUDAStream has the layout of a c10::Stream. Unlike
// Stream::native_handle(), this method is in every supported torch.
auto *cudaStreamGetter() {
    static auto *const getter = findLoaded<void *(const c10::Stream *)>(
        "libc10_cuda.so", "_ZNK3c104cuda10CUDAStream6streamEv");
    return getter;
}

c10::Stream makeCudaStream(c10::Device device) {
    static auto *const create =
        findLoaded<int(void **, unsigned, int)>("libc10_cuda.so", "cudaStreamCreateWithPriority");
    // This is c10::cuda::getStreamFromExternal().
    static auto *const adopt = findLoaded<c10::Stream(void *, c10::DeviceIndex)>(
        "libc10_cuda.so", "_ZN3c104cuda21getStreamFromExternalEP11CUstream_sta");
    c10::DeviceGuard guard(device);
    void *stream = nullptr;
    int status = create && adopt ? create(&stream, kNonBlocking, kHighPriority) : -1;
    TORCH_CHECK(status == 0, "Ferry cannot make a stream on ", device, ": CUDA error ", status);
    return adopt(stream, device.index());
}

} // namespace

bool hasCudaStreams() {
    return cudaStreamGetter() != nullptr;
}

void *cudaStreamOf(const c10::Stream &stream) {
    return cudaStreamGetter()(&stream);
}

// Other devices take a stream from the high-priority pool, which programs seldom use.
c10::Stream makeOwnStream(c10::Device device) {
    if (device.is_cuda() && hasCudaStreams())
        return makeCudaStream(device);
    c10::impl::VirtualGuardImpl guard(device.type());
    c10::Stream stream = guard.getStreamFromGlobalPool(device, true);
    // A program may be capturing in one of the pool's streams, whose graph would get Ferry's work.
    for (int drawn = 1; device.is_xpu() && drawn < kPoolStreams && isCapturing(stream); drawn++)
        stream = guard.getStreamFromGlobalPool(device, true);
    return stream;
}

RelaxedCapture::RelaxedCapture(c10::Device device) : mode_(kRelaxedMode) {
    if (!device.is_cuda())
        return;
    static auto *const exchange =
        findLoaded<int(int *)>("libcuda.so.1", "cuThreadExchangeStreamCaptureMode");
    if (exchange && exchange(&mode_) == 0)
        exchange_ = exchange;
}

RelaxedCapture::~RelaxedCapture() {
    if (exchange_)
        exchange_(&mode_);
}

} // namespace ferry

#include "xpu_queues.hpp"

#include "accelerator.hpp"
#include "cuda_streams.hpp"

namespace ferry {

// This is c10::xpu::XPUStream::queue(). An XPUStream has the layout of a c10::Stream.
void *syclQueueOf(const c10::Stream &stream) {
    static auto *const queueOf =
        findLoaded<void *(const c10::Stream *)>("libc10_xpu.so", "_ZNK3c103xpu9XPUStream5queueEv");
    return queueOf ? queueOf(&stream) : nullptr;
}

// This is sycl::queue::ext_oneapi_get_state(), from the release of SYCL that PyTorch uses.
std::optional<bool> isSyclRecording(const c10::Stream &stream) {
    enum class QueueState : int { Executing, Recording }; // NOLINT(performance-enum-size)
    static auto *const stateOf = findLoaded<QueueState(const void *)>(
        "libc10_xpu.so", "_ZNK4sycl3_V15queue20ext_oneapi_get_stateEv");
    void *queue = stateOf ? syclQueueOf(stream) : nullptr;
    return queue ? std::optional(stateOf(queue) == QueueState::Recording) : std::nullopt;
}

std::optional<SyclLauncher> SyclLauncher::of(c10::Device device) {
    if (!library || !device.is_xpu() || !syclQueueOf(currentStreamOf(device)))
        return std::nullopt;
    return SyclLauncher{reinterpret_cast<decltype(handles)>(dlsym(library, "ferry_sycl_handles")),
                        reinterpret_cast<decltype(launch)>(dlsym(library, "ferry_sycl_launch"))};
}

} // namespace ferry

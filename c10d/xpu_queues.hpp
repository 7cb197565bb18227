// The SYCL queues behind PyTorch's xpu streams. They are reached through functions that are looked
// up at run time, which keeps SYCL's headers out of the shim.
#pragma once

#include <c10/core/Stream.h>
#include <ferry.h>

#include <atomic>
#include <optional>

namespace ferry {

// Returns null if this build of PyTorch does not show its queues.
void *syclQueueOf(const c10::Stream &stream);
// Returns nothing if that cannot be found out.
std::optional<bool> isSyclRecording(const c10::Stream &stream);

// The functions of c10d/sycl/launcher.cpp.
struct SyclLauncher {
    const char *(*handles)(void *queue, void **context, void **device);
    const char *(*launch)(void *queue, const ferry_launch *launch);

    // The handle from dlopen. It is null if PyTorch has no XPU layer, or if the build has failed.
    static inline std::atomic<void *> library = nullptr;
    // Returns nothing if the device's streams cannot launch Ferry's kernels.
    static std::optional<SyclLauncher> of(c10::Device device);
};

} // namespace ferry

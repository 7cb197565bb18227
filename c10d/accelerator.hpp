// How Ferry reaches the memory of one of PyTorch's devices.
#pragma once

#include "xpu_queues.hpp"

#include <c10/core/Stream.h>
#include <ferry.h>

#include <atomic>
#include <mutex>
#include <vector>

namespace ferry {

class Accelerator {
public:
    // Writes the UUID of a device such as "xpu:1", or nothing. Only PyTorch's Python side gives it
    // without the vendor's headers.
    using UuidSource = void (*)(const char *device, char *uuid, size_t capacity);
    static inline std::atomic<UuidSource> uuidSource = nullptr;

    // Returns the device's Accelerator. The first use creates and checks it, and it is never freed.
    static Accelerator &of(c10::Device device);

    c10::Device card() const { return copyStream_.device(); }
    // The stream for the shim's copies and the start-up check. The host waits for this stream, so
    // it must never wait for a peer.
    c10::Stream copyStream() const { return copyStream_; }
    // Returns a stream in which to complete a stream-ordered future. The stream waits for no work
    // with a higher id, so the future does not depend on later calls.
    c10::Stream futureStream(uint64_t workId);
    // Returns libferry options with the device and the stream.
    ferry_options optionsFor(const c10::Stream &stream) const;
    // Converts a stream to the handle that ferry_options.stream takes.
    void *handleOf(const c10::Stream &stream) const;

private:
    Accelerator(c10::Device device, const char *uuid, std::optional<SyclLauncher> launcher);

    const c10::Stream copyStream_;
    std::mutex mutex_;
    std::vector<std::pair<c10::Stream, uint64_t>> futureStreams_; // with each one's last work id
    ferry_device *device_ = nullptr;
    bool takesCudaStreams_ = false;
};

c10::Stream currentStreamOf(c10::Device device);

// Creates a ferry_device from PyTorch's own copies and events, which every accelerator has. Its
// stream handles are stream ids.
ferry_device *createTorchDevice(c10::Stream allocationStream, std::optional<SyclLauncher> launcher);

// Whether the stream is being captured into a graph. Throws if that cannot be found out.
bool isCapturing(const c10::Stream &stream);
// For devices whose calls cannot be captured.
void refuseIfCapturing(const c10::Stream &stream);

// Whether libferry's copies could race with PyTorch's allocator. With expandable segments, Intel's
// driver walks a segment's blocks for each copy, while the allocator may be unmapping some of them
// on the program's thread.
bool copiesRaceWithAllocator(c10::Device device);

} // namespace ferry

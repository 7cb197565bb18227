// How Ferry reaches the memory of one of PyTorch's devices.
#pragma once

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

    // Made and checked on first use, and kept for the life of the process.
    static Accelerator &of(c10::Device device);

    ferry_device *device() const { return device_; }
    c10::Device card() const { return copyStream_.device(); }
    // For the shim's copies and the start-up check. The host waits for it, so it must never wait
    // for a peer.
    c10::Stream copyStream() const { return copyStream_; }
    // A stream in which to complete a stream-ordered future. It waits for no later work than that.
    c10::Stream futureStream(uint64_t workId);
    // What ferry_options.stream takes.
    void *handleOf(const c10::Stream &stream) const;

private:
    Accelerator(c10::Device device, const char *uuid);

    const c10::Stream copyStream_;
    std::mutex mutex_;
    std::vector<std::pair<c10::Stream, uint64_t>> futureStreams_; // and the latest work in each
    ferry_device *device_ = nullptr;
    bool takesCudaStreams_ = false;
};

c10::Stream currentStreamOf(c10::Device device);

// The caller's device: copies and events through PyTorch itself, which any accelerator has. Its
// stream handles are stream ids. It allocates in `allocationStream`.
ferry_device *createTorchDevice(c10::Stream allocationStream);

// Whether the stream is being captured into a graph. Throws if that cannot be found out.
bool isCapturing(const c10::Stream &stream);
void refuseIfCapturing(const c10::Stream &stream);

// With expandable segments, Intel's driver walks a range's blocks for each copy, with no lock
// against an allocator that is unmapping some on the program's thread.
bool copiesRaceWithAllocator(c10::Device device);

} // namespace ferry

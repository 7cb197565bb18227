// How Ferry reaches the memory of one of PyTorch's devices.
#pragma once

#include <c10/core/Stream.h>
#include <ferry.h>

#include <atomic>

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
    c10::Stream currentStream() const;
    // For the shim's own work, which must not hold up the program's streams.
    c10::Stream sideStream() const { return sideStream_; }
    // What ferry_options.stream takes.
    void *handleOf(const c10::Stream &stream) const;

private:
    Accelerator(c10::Device device, const char *uuid);

    c10::Stream sideStream_;
    ferry_device *device_ = nullptr;
    bool takesCudaStreams_ = false;
};

// The caller's device: copies and events through PyTorch itself, which any accelerator has. Its
// stream handles are stream ids. It allocates in `home`.
ferry_device *createTorchDevice(c10::Stream home);

// Whether the stream is being captured into a graph. Throws if that cannot be found out.
bool isCapturing(const c10::Stream &stream);

// With expandable segments, Intel's driver walks a range's blocks for each copy, with no lock
// against an allocator that is unmapping some on the program's thread.
bool copiesRaceWithAllocator(c10::Device device);

// Whether PyTorch's "cuda" is NVIDIA's, and if so the CUstream of one of its streams.
bool hasCudaStreams();
void *cudaStreamOf(const c10::Stream &stream);

} // namespace ferry

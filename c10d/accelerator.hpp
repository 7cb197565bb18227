// How Ferry reaches the memory of one of PyTorch's devices.
#pragma once

#include <c10/core/Stream.h>
#include <ferry.h>

namespace ferry {

class Accelerator {
public:
    // Made on first use, and kept for the life of the process.
    static Accelerator &of(c10::Device device);

    ferry_device *device() const { return device_; }
    c10::Stream currentStream() const;
    // For the shim's own work, which must not hold up the program's streams.
    c10::Stream sideStream() const { return sideStream_; }
    // What ferry_options.stream takes.
    void *handleOf(const c10::Stream &stream) const;

private:
    explicit Accelerator(c10::Device device);

    c10::Stream sideStream_;
    ferry_device *device_ = nullptr;
    bool native_ = false;
};

// The caller's device: copies and events through PyTorch itself, which any accelerator has. Its
// stream handles are stream ids.
ferry_device *createTorchDevice(c10::Device device);

// Whether PyTorch's "cuda" is NVIDIA's, and if so the CUstream of one of its streams.
bool hasCudaStreams();
void *cudaStreamOf(const c10::Stream &stream);

} // namespace ferry

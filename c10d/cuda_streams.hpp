// What the shim needs of CUDA beyond PyTorch's interface for any accelerator. It is looked up at
// run time, which keeps CUDA's headers out of the build.
#pragma once

#include <c10/core/Stream.h>

#include <dlfcn.h>

namespace ferry {

// Searches a library that is loaded already, and those that it depends on.
template <typename Function> Function *findLoaded(const char *library, const char *symbol) {
    void *handle = dlopen(library, RTLD_LAZY | RTLD_NOLOAD);
    return reinterpret_cast<Function *>(handle ? dlsym(handle, symbol) : nullptr);
}

// Whether PyTorch's "cuda" is NVIDIA's, and if so the CUstream of one of its streams.
bool hasCudaStreams();
void *cudaStreamOf(const c10::Stream &stream);

// A stream for the shim's own work, which lasts as long as the process. On CUDA, the program could
// make one from PyTorch's pool wait for a peer, so it is a new one there.
c10::Stream makeOwnStream(c10::Device device);

// In CUDA's default capture mode, a thread that polls an event or waits for a stream breaks any
// graph that the program is capturing meanwhile. This relaxes the mode while it lives.
class RelaxedCapture {
public:
    explicit RelaxedCapture(c10::Device device);
    ~RelaxedCapture();
    RelaxedCapture(const RelaxedCapture &) = delete;
    RelaxedCapture &operator=(const RelaxedCapture &) = delete;

private:
    int (*exchange_)(int *) = nullptr;
    int mode_;
};

} // namespace ferry

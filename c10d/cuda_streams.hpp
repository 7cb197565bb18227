// The CUDA functions that PyTorch's generic interface lacks. They are looked up at run time, which
// keeps CUDA's headers out of the build.
#pragma once

#include <c10/core/Stream.h>

#include <dlfcn.h>

namespace ferry {

// Finds a function in a library that is already loaded, or in its dependencies.
template <typename Function> Function *findLoaded(const char *library, const char *symbol) {
    void *handle = dlopen(library, RTLD_LAZY | RTLD_NOLOAD);
    return reinterpret_cast<Function *>(handle ? dlsym(handle, symbol) : nullptr);
}

// Whether PyTorch's "cuda" is NVIDIA's. Only then may cudaStreamOf be asked for a CUstream.
bool hasCudaStreams();
void *cudaStreamOf(const c10::Stream &stream);

// Returns a stream for the shim's own work, which is never freed. On CUDA it is a new stream, as
// the program could make one from PyTorch's pool wait for a peer.
c10::Stream makeOwnStream(c10::Device device);

// Relaxes this thread's CUDA capture mode for a scope. In the default mode, polling an event or
// waiting for a stream breaks any graph that the program is capturing meanwhile.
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

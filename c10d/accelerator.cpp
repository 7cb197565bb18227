#include "accelerator.hpp"

#include "communicator.hpp"

#include <c10/core/impl/VirtualGuardImpl.h>

#include <cstdio>
#include <dlfcn.h>
#include <unordered_map>

namespace ferry {
namespace {

using CudaStreamGetter = void *(*)(const c10::Stream *);

// c10::cuda::CUDAStream::stream(), whose object is just a c10::Stream. Looking it up keeps CUDA's
// headers out of the build, and unlike Stream::native_handle() it is in every supported torch.
CudaStreamGetter cudaStreamGetter() {
    static void *const library = dlopen("libc10_cuda.so", RTLD_LAZY | RTLD_NOLOAD);
    static void *const getter =
        library ? dlsym(library, "_ZNK3c104cuda10CUDAStream6streamEv") : nullptr;
    return reinterpret_cast<CudaStreamGetter>(getter);
}

} // namespace

bool hasCudaStreams() {
    return cudaStreamGetter() != nullptr;
}

void *cudaStreamOf(const c10::Stream &stream) {
    return cudaStreamGetter()(&stream);
}

Accelerator &Accelerator::of(c10::Device device) {
    static std::mutex mutex;
    static auto &known = *new std::unordered_map<c10::Device, Accelerator>;
    std::lock_guard lock(mutex);
    auto found = known.find(device);
    if (found == known.end())
        found = known.emplace(device, Accelerator(device)).first;
    return found->second;
}

// Programs seldom draw from the pool of high-priority streams, so its streams are rarely shared.
Accelerator::Accelerator(c10::Device device)
    : sideStream_(
          c10::impl::VirtualGuardImpl(device.type()).getStreamFromGlobalPool(device, true)) {
    if (device.is_cuda() && hasCudaStreams() && !settingIs("FERRY_ROUTE", "caller")) {
        native_ = ferry_device_open("cuda", device.index(), &device_) == FERRY_OK;
        if (!native_)
            std::fprintf(stderr, "ferry: %s; using PyTorch's own copies, which are slower\n",
                         ferry_last_error());
    }
    if (!native_)
        device_ = createTorchDevice(device);
}

c10::Stream Accelerator::currentStream() const {
    return c10::impl::VirtualGuardImpl(sideStream_.device_type()).getStream(sideStream_.device());
}

void *Accelerator::handleOf(const c10::Stream &stream) const {
    return native_ ? cudaStreamOf(stream) : reinterpret_cast<void *>(stream.id());
}

} // namespace ferry

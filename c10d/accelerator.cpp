#include "accelerator.hpp"

#include "communicator.hpp"

#include <c10/core/AllocatorConfig.h>
#include <c10/core/impl/VirtualGuardImpl.h>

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

// The driver through which Ferry can reach the card itself, if any.
const char *kindOf(c10::Device device) {
    return device.is_xpu() ? "ze" : device.is_cuda() && hasCudaStreams() ? "cuda" : nullptr;
}

// PyTorch and the driver may number cards differently.
std::string uuidOf(c10::Device device) {
    std::string uuid(64, '\0');
    if (Accelerator::UuidSource source = Accelerator::uuidSource; source && kindOf(device))
        source(device.str().c_str(), uuid.data(), uuid.size() - 1);
    return uuid;
}

} // namespace

// Ranges outlive the setting that made them.
bool copiesRaceWithAllocator(c10::Device device) {
    static std::atomic<bool> wasOn = false;
    if (!device.is_xpu())
        return false;
    if (c10::CachingAllocator::AcceleratorAllocatorConfig::use_expandable_segments())
        wasOn = true;
    return wasOn;
}

bool hasCudaStreams() {
    return cudaStreamGetter() != nullptr;
}

void *cudaStreamOf(const c10::Stream &stream) {
    return cudaStreamGetter()(&stream);
}

Accelerator &Accelerator::of(c10::Device device) {
    static std::mutex mutex;
    static auto &known = *new std::unordered_map<c10::Device, Accelerator>;
    std::unique_lock lock(mutex);
    if (!known.contains(device)) {
        lock.unlock(); // the source takes the GIL
        std::string uuid = uuidOf(device);
        lock.lock();
        if (!known.contains(device))
            known.emplace(device, Accelerator(device, uuid.c_str()));
    }
    return known.at(device);
}

// Programs seldom draw from the pool of high-priority streams, so its streams are rarely shared.
Accelerator::Accelerator(c10::Device device, const char *uuid)
    : sideStream_(
          c10::impl::VirtualGuardImpl(device.type()).getStreamFromGlobalPool(device, true)) {
    // The start-up check would break the capture before Ferry could refuse the call.
    TORCH_CHECK_NOT_IMPLEMENTED(
        !isCapturing(currentStream()),
        "Ferry: graph capture is not supported, as a replay would read stale data");
    ferry_device *torch = createTorchDevice(sideStream_);
    ferry_result result = ferry_device_open_for(torch, kindOf(device), uuid, &device_);
    ferry_device_release(torch);
    check(result);
    takesCudaStreams_ = device.is_cuda() && ferry_device_route(device_) == std::string("import");
}

c10::Stream Accelerator::currentStream() const {
    return c10::impl::VirtualGuardImpl(sideStream_.device_type()).getStream(sideStream_.device());
}

void *Accelerator::handleOf(const c10::Stream &stream) const {
    return takesCudaStreams_ ? cudaStreamOf(stream) : reinterpret_cast<void *>(stream.id());
}

} // namespace ferry

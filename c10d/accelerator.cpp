#include "accelerator.hpp"

#include "captures.hpp"
#include "communicator.hpp"
#include "cuda_streams.hpp"
#include "staging.hpp"

#include <c10/core/AllocatorConfig.h>
#include <c10/core/DeviceGuard.h>
#include <c10/core/StreamGuard.h>
#include <c10/core/impl/VirtualGuardImpl.h>

#include <unordered_map>

namespace ferry {
namespace {

// Returns the name of the driver through which libferry can reach the card directly, or null.
const char *kindOf(c10::Device device) {
    return device.is_xpu() ? "ze" : device.is_cuda() && hasCudaStreams() ? "cuda" : nullptr;
}

// A card is identified by its UUID, because PyTorch and the driver may number cards differently.
std::string uuidOf(c10::Device device) {
    std::string uuid(64, '\0');
    if (Accelerator::UuidSource source = Accelerator::uuidSource; source && kindOf(device))
        source(device.str().c_str(), uuid.data(), uuid.size() - 1);
    return uuid;
}

} // namespace

// Once true, the answer stays true: expandable segments outlive the setting that created them.
bool copiesRaceWithAllocator(c10::Device device) {
    static std::atomic<bool> wasOn = false;
    if (!device.is_xpu())
        return false;
    if (c10::CachingAllocator::AcceleratorAllocatorConfig::use_expandable_segments())
        wasOn = true;
    return wasOn;
}

c10::Stream currentStreamOf(c10::Device device) {
    return c10::impl::VirtualGuardImpl(device.type()).getStream(device);
}

Accelerator &Accelerator::of(c10::Device device) {
    static std::mutex mutex;
    static auto &known = *new std::unordered_map<c10::Device, Accelerator *>;
    std::unique_lock lock(mutex);
    if (auto found = known.find(device); found != known.end())
        return *found->second;
    lock.unlock(); // the UUID takes the GIL
    // The start-up check keeps to streams of its own, so in relaxed mode it leaves a CUDA or XPU
    // capture alone. It could break any other before libferry had refused the call.
    if (!captureOn(device))
        refuseIfCapturing(currentStreamOf(device));
    c10::DeviceGuard guard(device); // the check changes this thread's card
    RelaxedCapture relaxed(device);
    std::string uuid = uuidOf(device);
    std::optional<SyclLauncher> launcher = SyclLauncher::of(device);
    lock.lock();
    if (!known.contains(device))
        known.emplace(device, new Accelerator(device, uuid.c_str(), launcher));
    return *known.at(device);
}

Accelerator::Accelerator(c10::Device device, const char *uuid, std::optional<SyclLauncher> launcher)
    : copyStream_(makeOwnStream(device)) {
    ferry_device *torch = createTorchDevice(copyStream_, launcher);
    ferry_result result = ferry_device_open_for(torch, kindOf(device), uuid, &device_);
    ferry_device_release(torch);
    check(result);
    takesCudaStreams_ = device.is_cuda() && ferry_device_route(device_) == std::string("import");
    if (takesCudaStreams_) {
        c10::StreamGuard guard(copyStream_);
        loadCopyKernels(device);
        copyStream_.synchronize();
    }
}

c10::Stream Accelerator::futureStream(uint64_t workId) {
    std::lock_guard lock(mutex_);
    for (auto &[stream, latestWork] : futureStreams_)
        if (latestWork < workId || stream.query()) {
            latestWork = workId;
            return stream;
        }
    return futureStreams_.emplace_back(makeOwnStream(card()), workId).first;
}

ferry_options Accelerator::optionsFor(const c10::Stream &stream) const {
    ferry_options options = {};
    options.size = sizeof options;
    options.device = device_;
    options.stream = handleOf(stream);
    return options;
}

void *Accelerator::handleOf(const c10::Stream &stream) const {
    return takesCudaStreams_ ? cudaStreamOf(stream) : reinterpret_cast<void *>(stream.id());
}

} // namespace ferry

#include "accelerator.hpp"
#include "communicator.hpp"
#include "cuda_streams.hpp"
#include "events.hpp"

#include <ATen/ATen.h>
#include <c10/core/StreamGuard.h>
#include <c10/core/impl/VirtualGuardImpl.h>

#include <thread>
#include <unordered_map>

namespace ferry {
namespace {
namespace torch_device {

struct Context {
    c10::Stream allocationStream;
    SyclLauncher launcher;
    std::mutex mutex;
    std::unordered_map<void *, at::Tensor> allocations;
};

c10::Device deviceOf(void *context) {
    return static_cast<Context *>(context)->allocationStream.device();
}

c10::Stream streamOf(void *context, void *handle) {
    return c10::Stream(c10::Stream::UNSAFE, deviceOf(context),
                       reinterpret_cast<c10::StreamId>(handle));
}

at::Tensor bytesAt(const void *address, size_t bytes, c10::Device device) {
    // Naming the target device keeps PyTorch from asking the driver about the pointer.
    return at::for_blob(const_cast<void *>(address), {static_cast<int64_t>(bytes)})
        .options(at::TensorOptions(at::kByte).device(device))
        .target_device(device)
        .make_tensor();
}

const char *queueCreate(void *context, void **queue) {
    return reasonIfThrown(
        [&] { *queue = reinterpret_cast<void *>(makeOwnStream(deviceOf(context)).id()); });
}

// Streams are never destroyed, as the device lasts as long as the process.
void queueDestroy(void * /*context*/, void * /*queue*/) {}

// Runs a kernel over bytes that belong to the start-up check, the only user of memoryAllocate.
// Kernels use caches and compression that copies may bypass, and real tensors pass through kernels.
void passThroughKernel(void *context, const at::Tensor &bytes) {
    if (!bytes.is_xpu() && !bytes.is_cuda())
        return;
    auto &[allocationStream, launcher, mutex, allocations] = *static_cast<Context *>(context);
    std::lock_guard lock(mutex);
    for (const auto &[start, block] : allocations)
        if (reinterpret_cast<uintptr_t>(bytes.data_ptr()) - reinterpret_cast<uintptr_t>(start) <
            block.nbytes())
            bytes.bitwise_not_().bitwise_not_();
}

const char *copy(void *context, void *queue, void *to, const void *from, size_t bytes,
                 ferry_direction direction) {
    return reasonIfThrown([&] {
        c10::Device host = at::kCPU;
        c10::Device card = deviceOf(context);
        // The card is not restored, as going back to the thread's default would create a context
        // there.
        c10::impl::VirtualGuardImpl(card.type()).setDevice(card);
        RelaxedCapture relaxed(card);
        c10::StreamGuard guard(streamOf(context, queue));
        at::Tensor source = bytesAt(from, bytes, direction == FERRY_TO_DEVICE ? host : card);
        at::Tensor target = bytesAt(to, bytes, direction == FERRY_TO_HOST ? host : card);
        passThroughKernel(context, source);
        passThroughKernel(context, target.copy_(source, true));
    });
}

const char *eventRecord(void *context, void *stream, void **recorded) {
    return reasonIfThrown([&] { *recorded = recordEvent(streamOf(context, stream)).release(); });
}

const char *eventQuery(void * /*context*/, void *event, bool *done) {
    return reasonIfThrown([&] { *done = isEventDone(*static_cast<c10::Event *>(event)); });
}

void eventRelease(void * /*context*/, void *event) {
    EventDeleter()(static_cast<c10::Event *>(event));
}

const char *isCapturing(void *context, void *stream, bool *answer) {
    return reasonIfThrown([&] { *answer = ferry::isCapturing(streamOf(context, stream)); });
}

const char *memoryAllocate(void *context, size_t bytes, void **memory) {
    return reasonIfThrown([&] {
        auto &[allocationStream, launcher, mutex, allocations] = *static_cast<Context *>(context);
        c10::StreamGuard guard(allocationStream);
        RelaxedCapture relaxed(allocationStream.device());
        at::Tensor block =
            at::empty({static_cast<int64_t>(bytes)},
                      at::TensorOptions(at::kByte).device(allocationStream.device()));
        // Wait, because the allocator hands out blocks that earlier work in the stream may still
        // use.
        allocationStream.synchronize();
        std::lock_guard lock(mutex);
        allocations[ *memory = block.data_ptr()] = block;
    });
}

void memoryFree(void *context, void *memory) {
    std::lock_guard lock(static_cast<Context *>(context)->mutex);
    static_cast<Context *>(context)->allocations.erase(memory);
}

const char *levelZeroHandles(void *context, void **zeContext, void **zeDevice) {
    const Context &own = *static_cast<Context *>(context);
    void *queue = nullptr;
    const char *reason = reasonIfThrown([&] { queue = syclQueueOf(own.allocationStream); });
    return reason ? reason : own.launcher.handles(queue, zeContext, zeDevice);
}

// The queue is fetched each time, as a capture has a stream of its own.
const char *launch(void *context, void *stream, const ferry_launch *given) {
    void *queue = nullptr;
    const char *reason = reasonIfThrown([&] { queue = syclQueueOf(streamOf(context, stream)); });
    return reason ? reason : static_cast<Context *>(context)->launcher.launch(queue, given);
}

// libferry drains the card in an exit handler, which runs after its thread's thread_local objects
// have been destroyed. SYCL would corrupt the heap through its own, so a new thread makes the call.
template <auto op, typename... Arguments>
const char *safeAtExit(void *context, Arguments... arguments) {
    if (!Communicator::isExitingThread() || !deviceOf(context).is_xpu())
        return op(context, arguments...);
    static auto &reason = *new std::string;
    reason.clear();
    auto call = [&] {
        if (const char *text = op(context, arguments...))
            reason = text;
    };
    try {
        std::thread(call).join();
    } catch (const std::system_error &) {
        return "no thread can be started at exit";
    }
    return reason.empty() ? nullptr : reason.c_str();
}

void close(void *context) {
    delete static_cast<Context *>(context);
}

} // namespace torch_device
} // namespace

ferry_device *createTorchDevice(c10::Stream allocationStream,
                                std::optional<SyclLauncher> launcher) {
    ferry_device_ops ops = {};
    ops.size = sizeof ops;
    ops.queue_create = torch_device::safeAtExit<torch_device::queueCreate>;
    ops.queue_destroy = torch_device::queueDestroy;
    ops.copy = torch_device::copy;
    ops.event_record = torch_device::safeAtExit<torch_device::eventRecord>;
    ops.event_query = torch_device::safeAtExit<torch_device::eventQuery>;
    ops.event_release = torch_device::eventRelease;
    ops.is_capturing = torch_device::isCapturing;
    ops.memory_allocate = torch_device::memoryAllocate;
    ops.memory_free = torch_device::memoryFree;
    ops.close = torch_device::close;
    if (launcher) {
        ops.level_zero_handles = torch_device::levelZeroHandles;
        ops.launch = torch_device::safeAtExit<torch_device::launch>;
    }
    auto *context =
        new torch_device::Context{allocationStream, launcher.value_or(SyclLauncher{}), {}, {}};
    ferry_device *made = nullptr;
    ferry_result result = ferry_device_create(&ops, context, &made);
    if (result != FERRY_OK)
        delete context;
    check(result);
    return made;
}

} // namespace ferry

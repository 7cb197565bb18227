// The stand-in's cards, streams, events and memory.
#include "xpu_stand_in.hpp"

#include <ATen/detail/CUDAHooksInterface.h>
#include <ATen/detail/XPUHooksInterface.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>
#include <c10/core/impl/GPUTrace.h>
// The header that this skips comes only with an XPU build.
#define C10_USING_CUSTOM_GENERATED_MACROS
#include <c10/xpu/XPUStream.h>

#include <bit>
#include <deque>
#include <map>
#include <thread>

namespace stand_in {
namespace {

// The default stream comes first, and then a pool for each of two priorities.
constexpr int kPoolStreams = 32;
constexpr int kCaptureStream = 1 + 2 * kPoolStreams;
constexpr int kMostCards = 4;

struct Card {
    sycl::device device;
    std::vector<sycl::queue> streams;
    std::atomic<int> drawn[2] = {};
};

// In the reverse of the driver's order, so that going by the index finds the wrong card.
std::deque<Card> &cards() {
    static auto *all = [] {
        auto *made = new std::deque<Card>;
        for (const auto &device : sycl::device::get_devices(sycl::info::device_type::gpu)) {
            Card &card = made->emplace_front();
            card.device = device;
            while (card.streams.size() <= kCaptureStream)
                card.streams.emplace_back(device.get_platform().khr_get_default_context(), device,
                                          sycl::property::queue::in_order());
        }
        return made;
    }();
    return *all;
}

thread_local c10::DeviceIndex currentCard = 0;
thread_local c10::StreamId currentStreams[kMostCards];

c10::DeviceIndex indexOf(c10::Device device) {
    return device.has_index() ? device.index() : currentCard;
}

c10::Stream streamOn(c10::Device device, c10::StreamId id) {
    return c10::Stream(c10::Stream::UNSAFE, {at::kXPU, indexOf(device)}, id);
}

c10::Stream currentStream(c10::Device device) {
    return streamOn(device, currentStreams[indexOf(device)]);
}

// Up to torch 2.13, CUDA's events end such a call by setting the thread's earlier card, which
// starts a context there.
void requireCurrent(c10::DeviceIndex index, const char *action) {
    if (index == currentCard)
        return;
    char thread[16] = "";
    pthread_getname_np(pthread_self(), thread, sizeof thread);
    std::fprintf(stderr, "stand-in: an event of card %d was %s on thread %s, whose card is %d\n",
                 index, action, thread, currentCard);
    std::abort();
}

struct Guard final : c10::impl::DeviceGuardImplInterface {
    c10::DeviceType type() const override { return at::kXPU; }
    c10::DeviceIndex deviceCount() const noexcept override {
        return static_cast<c10::DeviceIndex>(cards().size());
    }
    c10::Device getDevice() const override { return {at::kXPU, currentCard}; }
    void setDevice(c10::Device device) const override { currentCard = device.index(); }
    void uncheckedSetDevice(c10::Device device) const noexcept override { setDevice(device); }
    c10::Device exchangeDevice(c10::Device device) const override {
        return {at::kXPU, std::exchange(currentCard, device.index())};
    }

    c10::Stream getStream(c10::Device device) const override { return currentStream(device); }
    c10::Stream getStreamFromGlobalPool(c10::Device device, bool urgent) const override {
        int place = cards().at(indexOf(device)).drawn[urgent]++ % kPoolStreams;
        return streamOn(device, 1 + urgent * kPoolStreams + place);
    }
    c10::Stream exchangeStream(c10::Stream stream) const override {
        return streamOn(stream.device(),
                        std::exchange(currentStreams[stream.device_index()], stream.id()));
    }
    c10::Stream getNewStream(c10::Device device, int priority) const override {
        return getStreamFromGlobalPool(device, priority < 0);
    }
    bool queryStream(const c10::Stream &stream) const override {
        return queueOf(stream).ext_oneapi_empty();
    }
    void synchronizeStream(const c10::Stream &stream) const override { queueOf(stream).wait(); }
    void synchronizeDevice(const c10::DeviceIndex index) const override {
        for (sycl::queue &queue : cards().at(indexOf({at::kXPU, index})).streams)
            queue.wait();
    }
    // Overrides from torch 2.12 on.
    // NOLINTNEXTLINE(modernize-use-override,clang-diagnostic-inconsistent-missing-override)
    virtual bool isStreamCapturing(const c10::Stream &stream) const {
        return isRecording(queueOf(stream));
    }

    void record(void **event, const c10::Stream &stream, const c10::DeviceIndex index,
                const c10::EventFlag /*flag*/) const override {
        requireCurrent(stream.device_index(), "recorded");
        if (*event)
            destroyEvent(*event, index);
        *event = new sycl::event(queueOf(stream).ext_oneapi_submit_barrier());
    }
    void block(void *event, const c10::Stream &stream) const override {
        queueOf(stream).ext_oneapi_submit_barrier({*static_cast<sycl::event *>(event)});
    }
    bool queryEvent(void *event) const override {
        return static_cast<sycl::event *>(event)
                   ->get_info<sycl::info::event::command_execution_status>() ==
               sycl::info::event_command_status::complete;
    }
    void synchronizeEvent(void *event) const override { static_cast<sycl::event *>(event)->wait(); }
    void destroyEvent(void *event, const c10::DeviceIndex index) const noexcept override {
        requireCurrent(index, "destroyed");
        delete static_cast<sycl::event *>(event);
    }
};

// Like the caching allocator, it hands a freed block at once to later work in the same stream.
// What is allocated during a capture serves only that graph, for as long as the graph lives.
class DeviceAllocator final : public c10::Allocator {
public:
    c10::DataPtr allocate(size_t bytes) override {
        sycl::queue &queue = currentQueue(at::kXPU);
        Pool pool = {&queue, std::bit_ceil(bytes), graphRecordedBy(queue)};
        std::lock_guard lock(mutex_);
        auto cached = free_.extract(pool);
        if (!cached)
            cached = free_.extract({&queue, pool.bytes, 0});
        void *memory =
            cached ? cached.mapped() : sycl::aligned_alloc_device(512, pool.bytes, queue);
        TORCH_CHECK_WITH(OutOfMemoryError, memory, "XPU out of memory");
        pools_[memory] = pool;
        return {memory, memory, release, c10::Device(at::kXPU, currentCard)};
    }
    void copy_data(void *to, const void *from, size_t bytes) const override {
        currentQueue(at::kXPU).memcpy(to, from, bytes);
    }
    void releaseGraph(int graph) {
        std::lock_guard lock(mutex_);
        for (auto &[memory, pool] : pools_)
            if (pool.graph == graph)
                pool.graph = 0;
        for (const auto &[pool, memory] : std::exchange(free_, {}))
            free_.emplace(pools_.at(memory), memory);
    }

private:
    struct Pool {
        sycl::queue *queue;
        size_t bytes;
        int graph;
        bool operator<(const Pool &other) const {
            return std::tie(queue, bytes, graph) < std::tie(other.queue, other.bytes, other.graph);
        }
    };

    static void release(void *memory) {
        auto *self = static_cast<DeviceAllocator *>(deviceAllocator());
        std::lock_guard lock(self->mutex_);
        self->free_.emplace(self->pools_.at(memory), memory);
    }

    std::mutex mutex_;
    std::map<void *, Pool> pools_;
    std::multimap<Pool, void *> free_;
};

// It never frees, as a queued copy may still use the memory.
struct PinnedAllocator final : c10::Allocator {
    c10::DataPtr allocate(size_t bytes) override {
        return {sycl::aligned_alloc_host(512, bytes, currentQueue(at::kXPU)), at::kCPU};
    }
    void copy_data(void *to, const void *from, size_t bytes) const override {
        default_copy_data(to, from, bytes);
    }
} pinnedAllocator;

struct Hooks final : at::XPUHooksInterface {
    void init() const override {}
    bool isBuilt() const override { return true; }
    bool isAvailable() const override { return true; }
    bool hasXPU() const override { return true; }
    bool hasPrimaryContext(c10::DeviceIndex /*index*/) const override { return true; }
    c10::DeviceIndex deviceCount() const override { return Guard().deviceCount(); }
    c10::DeviceIndex getCurrentDevice() const override { return currentCard; }
    c10::Allocator *getPinnedMemoryAllocator() const override { return &pinnedAllocator; }
};

// PyTorch has one accelerator, and has chosen its hooks by now. They hold no state, so they can be
// replaced where they are.
[[gnu::constructor]] void becomeTheAccelerator() {
    static_assert(sizeof(Hooks) == sizeof(at::XPUHooksInterface));
    new (const_cast<at::CUDAHooksInterface *>(&at::detail::getCUDAHooks())) at::CUDAHooksInterface;
    new (const_cast<at::XPUHooksInterface *>(&at::detail::getXPUHooks())) Hooks;
    c10::SetAllocator(at::kXPU, deviceAllocator());
}

C10_REGISTER_GUARD_IMPL(XPU, Guard);

} // namespace

sycl::queue &queueOf(const c10::Stream &stream) {
    return cards().at(stream.device_index()).streams.at(stream.id());
}

sycl::queue &currentQueue(c10::Device device) {
    return queueOf(currentStream(device));
}

c10::Stream captureStream(c10::Device device) {
    return streamOn(device, kCaptureStream);
}

c10::Allocator *deviceAllocator() {
    static auto *allocator = new DeviceAllocator;
    return allocator;
}

void releaseMemoryOfGraph(int graph) {
    static_cast<DeviceAllocator *>(deviceAllocator())->releaseGraph(graph);
}

// For tests/xpu_stand_in.py and the tests.
extern "C" {

int xpu_device_count() {
    return static_cast<int>(cards().size());
}

void xpu_uuid(int index, unsigned char *bytes) {
    auto uuid = cards().at(index).device.get_info<sycl::ext::intel::info::device::uuid>();
    std::copy(uuid.begin(), uuid.end(), bytes);
}

// Keeps that card's current stream busy.
void xpu_sleep(int index, int milliseconds) {
    currentQueue({at::kXPU, static_cast<c10::DeviceIndex>(index)}).submit([=](sycl::handler &task) {
        task.host_task(
            [=] { std::this_thread::sleep_for(std::chrono::milliseconds(milliseconds)); });
    });
}
}

} // namespace stand_in

// Defined against PyTorch's own header, so its symbol and its object are the real ones.
sycl::queue &c10::xpu::XPUStream::queue() const {
    return stand_in::queueOf(unwrap());
}

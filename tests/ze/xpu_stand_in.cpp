// Gives a torch that was built without XPU just enough of an "xpu" device for the back end:
// contiguous tensors, copies, streams and events, on Intel's SYCL runtime as in the real one.
#include <ATen/EmptyTensor.h>
#include <ATen/core/Tensor.h>
#include <ATen/ops/as_strided_native.h>
#include <ATen/ops/view_native.h>
#include <c10/core/DeviceGuard.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>
#include <c10/util/strides.h>
#include <sycl/sycl.hpp>
#include <torch/library.h>

#include <deque>

namespace {

constexpr int kStreams = 8;
constexpr int kMostCards = 4;

struct Card {
    sycl::device device;
    std::vector<sycl::queue> streams;
    std::atomic<int> drawn = 0;
};

// In the reverse of the driver's order, so that going by the index finds the wrong card.
std::deque<Card> &cards() {
    static auto *all = [] {
        auto *made = new std::deque<Card>;
        for (const auto &device : sycl::device::get_devices(sycl::info::device_type::gpu)) {
            Card &card = made->emplace_front();
            card.device = device;
            while (card.streams.size() < kStreams)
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

sycl::queue &queueOf(const c10::Stream &stream) {
    return cards().at(stream.device_index()).streams.at(stream.id());
}

c10::Stream streamOn(c10::Device device, c10::StreamId id) {
    return c10::Stream(c10::Stream::UNSAFE, {at::kXPU, indexOf(device)}, id);
}

c10::Stream currentStream(c10::Device device) {
    return streamOn(device, currentStreams[indexOf(device)]);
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
    c10::Stream getStreamFromGlobalPool(c10::Device device, bool /*urgent*/) const override {
        return streamOn(device, 1 + cards().at(indexOf(device)).drawn++ % (kStreams - 1));
    }
    c10::Stream exchangeStream(c10::Stream stream) const override {
        return streamOn(stream.device(),
                        std::exchange(currentStreams[stream.device_index()], stream.id()));
    }
    void synchronizeStream(const c10::Stream &stream) const override { queueOf(stream).wait(); }

    void record(void **event, const c10::Stream &stream, const c10::DeviceIndex index,
                const c10::EventFlag /*flag*/) const override {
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
    void destroyEvent(void *event, const c10::DeviceIndex /*index*/) const noexcept override {
        delete static_cast<sycl::event *>(event);
    }
};

// Like a caching allocator that is never emptied.
struct Allocator final : c10::Allocator {
    c10::DataPtr allocate(size_t bytes) override {
        void *memory = sycl::aligned_alloc_device(512, bytes, cards().at(currentCard).streams[0]);
        return {memory, c10::Device(at::kXPU, currentCard)};
    }
    void copy_data(void *to, const void *from, size_t bytes) const override {
        queueOf(currentStream(at::kXPU)).memcpy(to, from, bytes);
    }
} allocator;

at::Tensor emptyStrided(c10::IntArrayRef size, c10::IntArrayRef stride,
                        std::optional<c10::ScalarType> dtype, std::optional<c10::Layout> /*layout*/,
                        std::optional<c10::Device> device, std::optional<bool> /*pinned*/) {
    c10::OptionalDeviceGuard guard(device);
    return at::detail::empty_strided_generic(size, stride, &allocator,
                                             c10::DispatchKeySet(c10::DispatchKey::XPU),
                                             c10::dtype_or_default(dtype));
}

at::Tensor empty(c10::IntArrayRef size, std::optional<c10::ScalarType> dtype,
                 std::optional<c10::Layout> layout, std::optional<c10::Device> device,
                 std::optional<bool> pinned, std::optional<c10::MemoryFormat> /*format*/) {
    return emptyStrided(size, c10::contiguous_strides(size), dtype, layout, device, pinned);
}

at::Tensor &copy(at::Tensor &to, const at::Tensor &from, bool nonBlocking) {
    TORCH_CHECK(to.is_contiguous() && from.is_contiguous() && to.nbytes() == from.nbytes());
    sycl::event done = queueOf(currentStream(to.is_xpu() ? to.device() : from.device()))
                           .memcpy(to.data_ptr(), from.data_ptr(), to.nbytes());
    if (!nonBlocking && to.device() != from.device())
        done.wait();
    return to;
}

// The software driver has no kernels.
at::Tensor &invert(at::Tensor &tensor) {
    std::vector<unsigned char> bytes(tensor.nbytes());
    sycl::queue &queue = queueOf(currentStream(tensor.device()));
    queue.memcpy(bytes.data(), tensor.data_ptr(), bytes.size()).wait();
    for (size_t i = 0; i < bytes.size(); i++)
        bytes.data()[i] ^= 0xff;
    queue.memcpy(tensor.data_ptr(), bytes.data(), bytes.size()).wait();
    return tensor;
}

C10_REGISTER_GUARD_IMPL(XPU, Guard);

} // namespace

TORCH_LIBRARY_IMPL(aten, XPU, library) {
    library.impl("empty.memory_format", empty);
    library.impl("empty_strided", emptyStrided);
    library.impl("copy_", copy);
    library.impl("bitwise_not_", invert);
    library.impl("as_strided", at::native::as_strided_tensorimpl);
    library.impl("view", at::native::view);
}

extern "C" void xpu_uuid(int index, unsigned char *bytes) {
    auto uuid = cards().at(index).device.get_info<sycl::ext::intel::info::device::uuid>();
    std::copy(uuid.begin(), uuid.end(), bytes);
}

// The stand-in's tensor operators. The software driver has none of PyTorch's kernels, so all but a
// plain copy waits for the stream and runs on the CPU. A graph can hold copies and fills.
#include "xpu_stand_in.hpp"

#include <ATen/EmptyTensor.h>
#include <ATen/core/Tensor.h>
#include <ATen/native/CPUFallback.h>
#include <ATen/ops/_reshape_alias_native.h>
#include <ATen/ops/as_strided_native.h>
#include <ATen/ops/from_blob.h>
#include <ATen/ops/scalar_tensor.h>
#include <ATen/ops/unfold_native.h>
#include <ATen/ops/view_as_complex_native.h>
#include <ATen/ops/view_as_real_native.h>
#include <ATen/ops/view_native.h>
#include <c10/core/DeviceGuard.h>
#include <c10/util/strides.h>
#include <torch/library.h>

namespace stand_in {
namespace {

at::Tensor emptyStrided(c10::IntArrayRef size, c10::IntArrayRef stride,
                        std::optional<c10::ScalarType> dtype, std::optional<c10::Layout> /*layout*/,
                        std::optional<c10::Device> device, std::optional<bool> /*pinned*/) {
    c10::OptionalDeviceGuard guard(device);
    return at::detail::empty_strided_generic(size, stride, deviceAllocator(),
                                             c10::DispatchKeySet(c10::DispatchKey::XPU),
                                             c10::dtype_or_default(dtype));
}

at::Tensor empty(c10::IntArrayRef size, std::optional<c10::ScalarType> dtype,
                 std::optional<c10::Layout> /*layout*/, std::optional<c10::Device> device,
                 std::optional<bool> /*pinned*/, std::optional<c10::MemoryFormat> format) {
    c10::OptionalDeviceGuard guard(device);
    return at::detail::empty_generic(size, deviceAllocator(),
                                     c10::DispatchKeySet(c10::DispatchKey::XPU),
                                     c10::dtype_or_default(dtype), format);
}

const at::Tensor &resize(const at::Tensor &tensor, c10::IntArrayRef size,
                         std::optional<c10::MemoryFormat> /*format*/) {
    if (tensor.sizes() == size)
        return tensor;
    c10::TensorImpl *impl = tensor.unsafeGetTensorImpl();
    impl->set_sizes_contiguous(size);
    size_t bytes = tensor.storage_offset() * tensor.itemsize() + tensor.nbytes();
    if (const c10::Storage &storage = tensor.storage(); bytes > storage.nbytes()) {
        c10::DeviceGuard guard(tensor.device());
        c10::DataPtr larger = deviceAllocator()->allocate(bytes);
        deviceAllocator()->copy_data(larger.get(), storage.data(), storage.nbytes());
        storage.set_data_ptr_noswap(std::move(larger));
        storage.set_nbytes(bytes);
    }
    return tensor;
}

// A CPU tensor with the same layout, and the same bytes from the first element to the last.
at::Tensor onHost(const at::Tensor &tensor) {
    if (tensor.is_cpu())
        return tensor;
    at::Tensor host =
        at::detail::empty_strided_cpu(tensor.sizes(), tensor.strides(), tensor.scalar_type());
    host._set_conj(tensor.is_conj());
    host._set_neg(tensor.is_neg());
    currentQueue(tensor.device())
        .memcpy(host.data_ptr(), tensor.const_data_ptr(), host.storage().nbytes())
        .wait();
    return host;
}

// It writes back what it read from the gaps in `to`, so such copies take turns.
void copyOnHost(const at::Tensor &to, const at::Tensor &from) {
    static std::mutex turn;
    at::Tensor source = onHost(from);
    if (to.is_cpu()) {
        to.copy_(source);
        return;
    }
    sycl::queue &queue = currentQueue(to.device());
    queue.wait();
    std::lock_guard lock(turn);
    at::Tensor target = onHost(to).copy_(source);
    queue.memcpy(to.data_ptr(), target.const_data_ptr(), target.storage().nbytes()).wait();
}

bool keepsBits(const at::Tensor &to, const at::Tensor &from) {
    return to.sizes() == from.sizes() && to.dtype() == from.dtype() &&
           to.is_conj() == from.is_conj() && to.is_neg() == from.is_neg() &&
           !to.is_alias_of(from) && (to.is_cpu() || from.is_cpu() || to.device() == from.device());
}

void refuseInCapture(const sycl::queue &queue, const std::string &what) {
    TORCH_CHECK(!isRecording(queue), "the XPU stand-in cannot capture ", what);
}

bool isPlainCopy(const at::Tensor &to, const at::Tensor &from) {
    return keepsBits(to, from) && to.is_contiguous() && from.is_contiguous();
}

// Queues a copy for each contiguous stretch, which suits only small tensors.
void copyInStretches(sycl::queue &queue, const at::Tensor &to, const at::Tensor &from) {
    if (to.is_contiguous() && from.is_contiguous()) {
        queue.memcpy(to.data_ptr(), from.const_data_ptr(), to.nbytes());
        return;
    }
    for (int64_t row = 0; row < to.size(0); row++)
        copyInStretches(queue, to.select(0, row), from.select(0, row));
}

at::Tensor &copy(at::Tensor &to, const at::Tensor &from, bool nonBlocking) {
    sycl::queue &queue = currentQueue(to.is_xpu() ? to.device() : from.device());
    if (to.numel() == 0)
        return to;
    if (!isPlainCopy(to, from) && keepsBits(to, from) && isRecording(queue)) {
        copyInStretches(queue, to, from);
        return to;
    }
    if (!isPlainCopy(to, from)) {
        refuseInCapture(queue, "a copy that converts, broadcasts or overlaps");
        copyOnHost(to, from);
        return to;
    }
    sycl::event done = queue.memcpy(to.data_ptr(), from.const_data_ptr(), to.nbytes());
    if (!nonBlocking && to.device() != from.device())
        done.wait();
    return to;
}

// SYCL's own fill is a kernel, so a captured one copies from host memory that is never freed.
at::Tensor &fill(at::Tensor &to, const at::Scalar &value) {
    sycl::queue &queue = currentQueue(to.device());
    if (!isRecording(queue))
        return copy(to, at::scalar_tensor(value, to.scalar_type()), false);
    void *kept = sycl::malloc_host(to.nbytes(), queue);
    return copy(to, at::from_blob(kept, to.sizes(), to.scalar_type()).fill_(value), true);
}

at::Tensor &zero(at::Tensor &to) {
    return fill(to, 0);
}

// PyTorch's fallback returns results through this.
at::Tensor copyAndResize(const at::Tensor &from, const at::Tensor &to) {
    return to.resize_(from.sizes()).copy_(from);
}

void runOnHost(const c10::OperatorHandle &op, torch::jit::Stack *stack) {
    refuseInCapture(currentQueue(at::kXPU), op.schema().name());
    at::native::cpu_fallback(op, stack, true);
}

} // namespace

TORCH_LIBRARY_IMPL(aten, XPU, library) {
    library.impl("empty.memory_format", empty);
    library.impl("empty_strided", emptyStrided);
    library.impl("resize_", resize);
    library.impl("copy_", copy);
    library.impl("fill_.Scalar", fill);
    library.impl("zero_", zero);
    library.impl("_copy_from_and_resize", copyAndResize);
    library.impl("as_strided", at::native::as_strided_tensorimpl);
    library.impl("view", at::native::view);
    library.impl("_reshape_alias", at::native::_reshape_alias);
    library.impl("unfold", at::native::unfold);
    library.impl("view_as_real", at::native::view_as_real);
    library.impl("view_as_complex", at::native::view_as_complex);
    // One by one, as a fallback for every operator would hide a missing kernel of c10d's.
    auto &dispatcher = c10::Dispatcher::singleton();
    for (const c10::OperatorName &name : dispatcher.getAllOpNames()) {
        auto op = name.getNamespace() == "aten" ? dispatcher.findSchema(name) : std::nullopt;
        if (op && op->hasKernelForDispatchKey(c10::DispatchKey::CPU) &&
            !op->hasComputedKernelForDispatchKey(c10::DispatchKey::XPU))
            library.impl(c10::toString(name).c_str(),
                         torch::CppFunction::makeFromBoxedFunction<&runOnHost>());
    }
}

} // namespace stand_in

#include "staging.hpp"

#include "captures.hpp"
#include "errors.hpp"

#include <ATen/EmptyTensor.h>
#include <ATen/MemoryOverlap.h>
#include <ATen/core/LegacyTypeDispatch.h>
#include <c10/core/impl/VirtualGuardImpl.h>

namespace ferry {
namespace {

constexpr std::pair<at::ScalarType, ferry_dtype> kTypes[] = {
    {at::kFloat, FERRY_FLOAT32},
    {at::kBFloat16, FERRY_BFLOAT16},
    {at::kHalf, FERRY_FLOAT16},
    {at::kDouble, FERRY_FLOAT64},
    {at::kFloat8_e4m3fn, FERRY_FLOAT8_E4M3FN},
    {at::kFloat8_e5m2, FERRY_FLOAT8_E5M2},
    {at::kBool, FERRY_BOOL},
    {at::kChar, FERRY_INT8},
    {at::kByte, FERRY_UINT8},
    {at::kShort, FERRY_INT16},
    {at::kUInt16, FERRY_UINT16},
    {at::kInt, FERRY_INT32},
    {at::kUInt32, FERRY_UINT32},
    {at::kLong, FERRY_INT64},
    {at::kUInt64, FERRY_UINT64},
    {at::kFloat8_e4m3fnuz, FERRY_FLOAT8_E4M3FNUZ},
    {at::kFloat8_e5m2fnuz, FERRY_FLOAT8_E5M2FNUZ},
    {at::kFloat8_e8m0fnu, FERRY_FLOAT8_E8M0FNU},
    {at::kFloat4_e2m1fn_x2, FERRY_FLOAT4_E2M1FN_X2},
};

std::optional<ferry_dtype> dtypeOf(at::ScalarType type) {
    for (auto [theirs, ours] : kTypes)
        if (theirs == type)
            return ours;
    return std::nullopt;
}

bool isFlat(const at::Tensor &tensor) {
    auto address = reinterpret_cast<uintptr_t>(tensor.const_data_ptr());
    return tensor.is_contiguous() && !tensor.is_conj() && !tensor.is_neg() &&
           address % Elements::toMove(tensor).size == 0;
}

void checkLayout(const at::Tensor &tensor) {
    TORCH_CHECK_NOT_IMPLEMENTED(tensor.layout() == at::kStrided,
                                "Ferry takes sparse tensors only in all_reduce, and there only "
                                "of the COO layout; this one is ",
                                tensor.layout(), ". Use to_dense()");
    TORCH_CHECK_NOT_IMPLEMENTED(!tensor.is_nested() && !tensor.is_quantized(),
                                "Ferry does not support nested or quantized tensors");
}

// Resizing a storage, as FSDP does to free a parameter, leaves its tensors' sizes as they were.
void checkStorage(const at::Tensor &tensor) {
    if (tensor.numel() == 0)
        return;
    TORCH_CHECK_VALUE(tensor.has_storage(), "Ferry: the tensor has no storage");
    size_t needed = at::detail::computeStorageNbytes(tensor.sizes(), tensor.strides(),
                                                     tensor.itemsize(), tensor.storage_offset());
    size_t present = tensor.storage().data() ? tensor.storage().nbytes() : 0;
    TORCH_CHECK_VALUE(needed <= present, "Ferry: a tensor of shape ", tensor.sizes(), " needs ",
                      needed, " bytes of storage, but its storage has ", present);
}

// Hides staging copies from autograd, which does not see a collective's own writes either.
using NoAutograd = at::AutoDispatchBelowADInplaceOrView;

// Returns `values` with the same value for all elements of `tensor` that share memory: that of the
// highest index. This is needed because copy_ writes such elements in no fixed order.
at::Tensor withLastOfAliases(const at::Tensor &tensor, const at::Tensor &values) {
    auto indices = values.options().dtype(at::kLong);
    at::Tensor last = at::arange(Footprint(tensor).span() / tensor.element_size(), indices);
    at::Tensor places = last.as_strided(tensor.sizes(), tensor.strides()).flatten().clone();
    last.scatter_reduce_(0, places, at::arange(places.numel(), indices), "amax", false);
    at::Tensor rows = values.view({-1, 1}).view(at::kByte);
    return rows.index_select(0, last.index_select(0, places))
        .view(values.scalar_type())
        .view_as(values);
}

} // namespace

void loadCopyKernels(c10::Device device) {
    auto load = [&](at::ScalarType type) {
        at::Tensor flat = at::empty({2, 2}, at::TensorOptions(type).device(device));
        reasonIfThrown([&] { at::empty_like(flat).t().copy_(flat); }); // some types have no kernel
    };
    for (auto [type, ours] : kTypes)
        load(type);
    load(at::kComplexFloat);
    load(at::kComplexDouble);
}

Elements Elements::toMove(const at::Tensor &tensor) {
    at::ScalarType type = c10::toRealValueType(tensor.scalar_type());
    std::optional<ferry_dtype> dtype = dtypeOf(type);
    return dtype ? Elements{*dtype, c10::elementSize(type)} : Elements{FERRY_UINT8, 1};
}

Elements Elements::toReduce(const at::Tensor &tensor, const c10d::ReduceOp &op) {
    std::optional<ferry_dtype> dtype = dtypeOf(c10::toRealValueType(tensor.scalar_type()));
    TORCH_CHECK_TYPE(dtype && *dtype <= FERRY_FLOAT64, "Ferry cannot reduce ",
                     tensor.scalar_type());
    bool linear = op.op_ == c10d::ReduceOp::SUM || op.op_ == c10d::ReduceOp::AVG ||
                  op.op_ == c10d::ReduceOp::PREMUL_SUM;
    TORCH_CHECK_VALUE(linear || !tensor.is_complex(),
                      "Ferry: complex tensors can only be summed or averaged");
    return toMove(tensor);
}

Operator::Operator(const c10d::ReduceOp &reduceOp) {
    // The table is in the order of c10d::ReduceOp::RedOpType.
    static constexpr ferry_op ops[] = {FERRY_SUM, FERRY_AVG,  FERRY_PROD,
                                       FERRY_MIN, FERRY_MAX,  FERRY_BAND,
                                       FERRY_BOR, FERRY_BXOR, FERRY_PREMUL_SUM};
    static_assert(c10d::ReduceOp::AVG == 1 && c10d::ReduceOp::PREMUL_SUM == 8);
    TORCH_CHECK_VALUE(reduceOp.op_ < std::size(ops), "Ferry: unknown reduce operator");
    op = ops[reduceOp.op_];
    if (op != FERRY_PREMUL_SUM)
        return;
    const auto *given = static_cast<c10d::NCCLPreMulSumSupplement *>(reduceOp.supplement_.get());
    TORCH_CHECK_VALUE(given, "Ferry: PREMUL_SUM needs a factor");
    TORCH_CHECK_NOT_IMPLEMENTED(
        !given->tensor_factor.defined() || !captureOn(given->tensor_factor.device()),
        "Ferry: PREMUL_SUM cannot be captured in a graph with a factor on the GPU, as it is the "
        "host that reads the factor; give it as a number");
    factor =
        given->tensor_factor.defined() ? given->tensor_factor.item<double>() : given->double_factor;
}

void Operator::checkAppliesTo(const at::Tensor &tensor, const at::Tensor &first) const {
    if (tensor.scalar_type() == first.scalar_type())
        return;
    bool isFloat = tensor.is_floating_point() || tensor.is_complex();
    bool scales = op == FERRY_AVG || op == FERRY_PREMUL_SUM;
    bool isBitwise = op == FERRY_BAND || op == FERRY_BOR || op == FERRY_BXOR;
    bool suits = isFloat                             ? !isBitwise
                 : tensor.scalar_type() == at::kBool ? !scales
                                                     : factor == std::trunc(factor);
    TORCH_CHECK_VALUE(suits, "Ferry: the operator does not apply to the tensor of ",
                      tensor.scalar_type(), " in this coalesced call");
}

Staging::Staging(const at::Tensor &first, BeforeUse beforeUse)
    : device_(first.device()), beforeUse_(std::move(beforeUse)) {
    checkLayout(first);
}

void Staging::checkUsable(const at::Tensor &tensor) const {
    checkLayout(tensor);
    TORCH_CHECK_VALUE(tensor.device() == device_, "Ferry: one call has tensors on ", device_,
                      " and on ", tensor.device());
    checkStorage(tensor);
}

at::Tensor Staging::contiguousCopyOf(const at::Tensor &tensor, bool withValues) const {
    NoAutograd noAutograd;
    at::Tensor copy =
        at::empty(tensor.sizes(), tensor.options().device(throughHost_ ? at::kCPU : device_));
    return withValues ? copy.copy_(tensor) : copy;
}

Buffer Staging::hold(const at::Tensor &flat) {
    held_.push_back(flat.storage());
    return {static_cast<char *>(const_cast<void *>(flat.const_data_ptr())), flat.nbytes()};
}

Buffer Staging::write(const at::Tensor &tensor, bool keepValues) {
    checkUsable(tensor);
    TORCH_CHECK_VALUE(tensor.numel() == 0 ||
                          at::has_internal_overlap(tensor) != at::MemOverlap::Yes,
                      "Ferry cannot write to an expanded tensor, whose elements share memory");
    tensor.mutable_data_ptr(); // ends any copy-on-write sharing
    Footprint footprint(tensor);
    bool usesCopy = throughHost_ || !isFlat(tensor) ||
                    std::any_of(writes_.begin(), writes_.end(), [&](const Write &earlier) {
                        return footprint.overlaps(earlier.footprint);
                    });
    usesCopy |= beforeUse_ && beforeUse_(footprint, usesCopy);
    writes_.push_back({footprint, usesCopy, part_});
    if (!usesCopy)
        return hold(tensor);
    NoAutograd noAutograd;
    held_.push_back(tensor.storage());
    // Keep a view of the tensor as it is now, as the program may reshape it or change its storage.
    copyBacks_.emplace_back(tensor.tensor_data(), contiguousCopyOf(tensor, keepValues));
    return hold(copyBacks_.back().second);
}

Buffer Staging::output(const at::Tensor &tensor) {
    return write(tensor, false);
}

Buffer Staging::inputAndOutput(const at::Tensor &tensor) {
    return write(tensor, true);
}

// Whether libferry could write an output over the input before it has read that. Outputs with a
// contiguous copy cannot do so, as they are copied back after all inputs have been read.
bool Staging::isOverwritten(const Footprint &input, std::optional<size_t> blockBytes) const {
    return std::any_of(writes_.begin(), writes_.end(), [&](const Write &output) {
        if (output.usesCopy || !input.overlaps(output.footprint))
            return false;
        auto apart = static_cast<size_t>(std::abs(input.begin() - output.footprint.begin()));
        return output.part != part_ || !blockBytes || (*blockBytes ? apart % *blockBytes : apart);
    });
}

Buffer Staging::input(const at::Tensor &tensor, std::optional<size_t> blockBytes) {
    checkUsable(tensor);
    Footprint footprint(tensor);
    bool usesCopy = throughHost_ || !isFlat(tensor) || isOverwritten(footprint, blockBytes);
    if (beforeUse_)
        beforeUse_(footprint, usesCopy);
    return hold(usesCopy ? contiguousCopyOf(tensor, true) : tensor);
}

void Staging::copyBack() {
    NoAutograd noAutograd;
    for (auto &[to, from] : std::exchange(copyBacks_, {})) {
        checkStorage(to);
        to.copy_(Footprint(to).mayOverlapItself() ? withLastOfAliases(to, from) : from);
    }
}

bool Staging::copyBackHasTemporaries() const {
    return std::any_of(copyBacks_.begin(), copyBacks_.end(),
                       [](const auto &copy) { return Footprint(copy.first).mayOverlapItself(); });
}

void Staging::recordUseBy(const c10::Stream &stream) const {
    c10::impl::VirtualGuardImpl impl(stream.device_type());
    for (const c10::Storage &storage : held_)
        impl.recordDataPtrOnStream(storage.data_ptr(), stream);
}

} // namespace ferry

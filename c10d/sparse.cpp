// The all-reduce of a sparse tensor. The ranks gather each other's entries in host memory, and
// each sums them in rank order.
#include "backend.hpp"
#include "blocks.hpp"
#include "completions.hpp"

#include <ATen/SparseTensorImpl.h>
#include <ATen/core/LegacyTypeDispatch.h>
#include <c10/util/hash.h>

namespace ferry {
namespace {

class SparseSum {
public:
    SparseSum(Communicator &communicator, int64_t timeoutMs) : communicator_(communicator) {
        options_.size = sizeof options_;
        options_.timeout_ms = timeoutMs;
    }

    // Returns the sum, or the average, on the tensor's device.
    at::Tensor of(const at::Tensor &tensor, bool averages);

private:
    std::vector<int64_t> gatherCounts(const at::Tensor &tensor, int64_t count, bool averages);
    at::Tensor gatherRows(const at::Tensor &own, const std::vector<int64_t> &counts);

    Communicator &communicator_;
    ferry_options options_ = {};
};

// Returns each rank's number of entries. All ranks see the same table, so all throw or none does.
std::vector<int64_t> SparseSum::gatherCounts(const at::Tensor &tensor, int64_t count,
                                             bool averages) {
    struct Row {
        int64_t count;
        size_t kind;
    };
    Row own = {count, c10::get_hash(tensor.sizes().vec(), tensor.sparse_dim(), tensor.scalar_type(),
                                    averages)};
    std::vector<Row> rows(communicator_.info().size);
    communicator_.check(communicator_.use([&](ferry_comm *comm) {
        return ferry_all_gather(&own, rows.data(), sizeof own, FERRY_UINT8, comm, &options_);
    }));
    std::vector<int64_t> counts;
    for (const Row &row : rows) {
        TORCH_CHECK_VALUE(row.kind == own.kind, "Ferry: in a sparse all_reduce, rank ",
                          communicator_.globalRank(static_cast<int>(counts.size())),
                          " has another shape, type or operator than this rank's ", tensor.sizes(),
                          " of ", tensor.scalar_type(), " with ", tensor.sparse_dim(),
                          " sparse dimensions");
        counts.push_back(row.count);
    }
    return counts;
}

at::Tensor SparseSum::gatherRows(const at::Tensor &own, const std::vector<int64_t> &counts) {
    std::vector<int64_t> sizes = own.sizes().vec();
    sizes[0] = c10::sum_integers(counts);
    at::Tensor all = at::empty(sizes, own.options());
    Blocks blocks;
    for (const at::Tensor &block : all.split_with_sizes(counts))
        blocks.add({static_cast<char *>(block.data_ptr()), block.nbytes()}, {FERRY_UINT8, 1});
    communicator_.check(communicator_.use([&](ferry_comm *comm) {
        return ferry_all_gather_v(own.const_data_ptr(), blocks.addresses.data(),
                                  blocks.counts.data(), FERRY_UINT8, comm, &options_);
    }));
    return all;
}

at::Tensor SparseSum::of(const at::Tensor &tensor, bool averages) {
    // As in a dense sum, narrow floats are widened, and rounded once.
    bool isNarrow = tensor.is_floating_point() && tensor.itemsize() < sizeof(float);
    at::Tensor own = tensor.to(at::kCPU, isNarrow ? at::kFloat : tensor.scalar_type()).coalesce();
    std::vector<int64_t> counts = gatherCounts(tensor, own._nnz(), averages);
    at::Tensor indices = gatherRows(own._indices().t().contiguous(), counts);
    at::Tensor values = gatherRows(own._values().resolve_conj().resolve_neg().contiguous(), counts);

    at::Tensor offsets = at::zeros({indices.size(0)}, indices.options());
    for (int64_t dim = 0; dim < indices.size(1); dim++)
        offsets.mul_(tensor.size(dim)).add_(indices.select(1, dim));
    auto [distinct, targets] = at::_unique(offsets, true, true);
    at::Tensor summedIndices =
        indices.new_empty({distinct.size(0), indices.size(1)}).index_copy_(0, targets, indices);
    std::vector<int64_t> sizes = values.sizes().vec();
    sizes[0] = distinct.size(0);
    at::Tensor sums = values.new_zeros(sizes);
    for (int64_t first = 0; int64_t count : counts) {
        sums.index_add_(0, targets.narrow(0, first, count), values.narrow(0, first, count));
        first += count;
    }
    if (averages)
        sums.div_(static_cast<int64_t>(counts.size()));

    at::Tensor result = at::_sparse_coo_tensor_unsafe(
        summedIndices.t().contiguous().to(tensor.device()),
        sums.to(tensor.device(), tensor.scalar_type()), tensor.sizes(), tensor.options());
    return result._coalesced_(true);
}

// PyTorch passes a complex tensor as a view of real pairs, and a sparse view does not pass new
// entries on to its base. In inference mode the view does not even know its base.
at::Tensor ownerOfEntries(const at::Tensor &tensor) {
    if (tensor.is_view() && tensor._base().is_sparse() && tensor._base().is_complex())
        return at::Tensor(tensor._base());
    const auto *sparse = static_cast<const at::SparseTensorImpl *>(tensor.unsafeGetTensorImpl());
    bool mayBeView = tensor.is_inference() && tensor.is_floating_point() && tensor.dense_dim() &&
                     tensor.size(-1) == 2 && sparse->values().storage().use_count() > 1;
    TORCH_CHECK_NOT_IMPLEMENTED(!mayBeView,
                                "Ferry cannot sum a sparse inference tensor that is complex, or "
                                "that shares pairs of values with another; sum a clone of its "
                                "view_as_real()");
    return tensor;
}

} // namespace

// The second exchange depends on the first, so an asynchronous call runs on a thread of its own,
// from a place in the backlog. A GPU's copies are left to the program's thread, which then blocks.
WorkPtr Backend::allreduceSparse(const at::Tensor &input, const Tensors &outputs,
                                 const c10d::AllreduceOptions &opts) {
    at::Tensor tensor = ownerOfEntries(input);
    Tensors owners;
    for (const at::Tensor &output : outputs)
        owners.push_back(ownerOfEntries(output));
    TORCH_CHECK_NOT_IMPLEMENTED(owners[0].sizes() == tensor.sizes(),
                                "Ferry cannot sum several complex sparse tensors of one rank");
    bool averages = opts.reduceOp.op_ == c10d::ReduceOp::AVG;
    TORCH_CHECK_VALUE(opts.reduceOp.op_ == c10d::ReduceOp::SUM ||
                          (averages && (tensor.is_floating_point() || tensor.is_complex())),
                      "Ferry: sparse tensors can only be summed, or averaged if they hold floats");
    Elements::toReduce(tensor, opts.reduceOp);
    TORCH_CHECK_NOT_IMPLEMENTED(tensor.is_cpu() || !isCapturing(currentStreamOf(tensor.device())),
                                "Ferry cannot capture a sparse all_reduce, as the host works out "
                                "the size of its result; use to_dense()");
    Launch launch({c10d::OpType::_ALLREDUCE_SPARSE, "all_reduce", outputs}, opts, owners);
    launch.lane = &laneFor(tensor.device());
    launch.async &= tensor.is_cpu() && !alwaysBlocks_ && !Place::isInCallback();
    takeTurn(launch, tensor.device());
    if (ownGpuLane_)
        shareFailure(*launch.lane);
    auto operation = std::make_shared<Operation>(Work::nextWorkId(), launch.lane->communicator,
                                                 nullptr, Staging(at::kCPU), Predecessors());
    c10::intrusive_ptr<Work> work = makeWork(launch, operation);
    auto call = [operation, tensor, owners, averages, timeoutMs = work->info().timeoutMs] {
        Communicator &communicator = operation->communicator();
        try {
            at::AutoDispatchBelowADInplaceOrView noAutograd;
            at::Tensor sum = SparseSum(communicator, timeoutMs).of(tensor, averages);
            for (const at::Tensor &owner : owners)
                owner.copy_(sum);
            if (!tensor.is_cpu())
                currentStreamOf(tensor.device()).synchronize();
            operation->start(nullptr);
        } catch (const c10::ValueError &) {
            operation->fail(std::current_exception());
        } catch (...) {
            if (communicator.error() == FERRY_OK)
                communicator.abort(); // the other ranks would wait for the next exchange
            operation->fail(std::current_exception());
        }
        Completions::instance().markReady(operation->workId());
    };
    if (launch.async) {
        Completions::instance().add(work, 1, {}, false);
        operation->deferTo(Place::forCall(call, true), work->info().timeoutMs);
        work->noteIssued(true);
    } else {
        call();
        work->wait();
    }
    noteLaunched(launch, work);
    return work;
}

} // namespace ferry

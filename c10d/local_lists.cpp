// gloo takes several tensors of one rank in a call, and treats each as if it were a rank.
#include "backend.hpp"
#include "blocks.hpp"

#include <ATen/core/LegacyTypeDispatch.h>

namespace ferry {
namespace {

void checkAlike(const Tensors &tensors) {
    for (const at::Tensor &tensor : tensors) {
        checkHolds(tensor, tensors[0], 1);
        TORCH_CHECK_VALUE(tensor.layout() == tensors[0].layout() &&
                              tensor.sizes() == tensors[0].sizes(),
                          "Ferry: the tensors of one call differ in their layout or shape");
    }
}

at::Tensor combine(const at::Tensor &a, const at::Tensor &b, c10d::ReduceOp::RedOpType op) {
    switch (op) {
    case c10d::ReduceOp::SUM:
        return a + b;
    case c10d::ReduceOp::PRODUCT:
        return a * b;
    case c10d::ReduceOp::MIN:
        return at::minimum(a, b);
    case c10d::ReduceOp::MAX:
        return at::maximum(a, b);
    case c10d::ReduceOp::BAND:
        return a & b;
    case c10d::ReduceOp::BOR:
        return a | b;
    case c10d::ReduceOp::BXOR:
        return a ^ b;
    default:
        throwError(FERRY_UNSUPPORTED, "several tensors of one rank cannot be averaged or scaled");
    }
}

} // namespace

WorkPtr Backend::allreduceLocalList(Tensors &tensors, const c10d::AllreduceOptions &opts) {
    checkAlike(tensors);
    Elements elements = Elements::toReduce(tensors[0], opts.reduceOp);
    TORCH_CHECK_NOT_IMPLEMENTED(!captureOn(tensors[0].device()),
                                "Ferry cannot capture an all_reduce of several tensors");
    // The tensors are read here, so the earlier calls that may write to them must have ended.
    for (const at::Tensor &tensor : tensors)
        for (const auto &writer :
             tensor.is_sparse() ? Operations() : collectives_.writersOf(Footprint(tensor), true))
            if (!writer->followsCallback())
                writer->join();
    std::optional<Staging> staging;
    std::vector<Buffer> results;
    if (!tensors[0].is_sparse()) {
        staging = stageCollective(tensors[0]);
        for (const at::Tensor &tensor : tensors)
            results.push_back(staging->output(tensor));
    }
    at::AutoDispatchBelowADInplaceOrView noAutograd;
    at::Tensor own = tensors[0];
    for (size_t i = 1; i < tensors.size(); i++)
        own = combine(own, tensors[i], opts.reduceOp.op_);
    if (!staging)
        return allreduceSparse(own, tensors, opts);
    Buffer send = staging->input(own);
    return launch({{c10d::OpType::ALLREDUCE, "all_reduce", tensors}, opts, tensors, tensors.size()},
                  std::move(*staging),
                  [=, op = Operator(opts.reduceOp).op](size_t call, ferry_comm *comm,
                                                       ferry_options &options) {
                      return ferry_all_reduce(send.data, results[call].data,
                                              elements.in(send.bytes), elements.dtype, op, comm,
                                              &options);
                  });
}

WorkPtr Backend::broadcastLocalList(Tensors &tensors, const c10d::BroadcastOptions &opts) {
    checkAlike(tensors);
    int root = checkedRank(opts.rootRank, size_, "root");
    TORCH_CHECK_VALUE(opts.rootTensor >= 0 && opts.rootTensor < std::ssize(tensors),
                      "Ferry: the root's tensor is number ", opts.rootTensor, " of ",
                      tensors.size());
    Staging staging = stageCollective(tensors[0]);
    Elements elements = Elements::toMove(tensors[0]);
    std::vector<Buffer> results;
    for (const at::Tensor &tensor : tensors)
        results.push_back(staging.output(tensor));
    Buffer send = rank_ == root ? staging.input(tensors[opts.rootTensor], std::nullopt) : Buffer();
    return launch({{c10d::OpType::BROADCAST, "broadcast", tensors}, opts, tensors, tensors.size()},
                  std::move(staging), [=](size_t call, ferry_comm *comm, ferry_options &options) {
                      return ferry_broadcast(send.data, results[call].data,
                                             elements.in(results[call].bytes), elements.dtype, root,
                                             comm, &options);
                  });
}

// Each list of outputs gets all inputs of rank 0, then all of rank 1, and so on.
WorkPtr Backend::allgatherLocalList(std::vector<Tensors> &outputs, Tensors &inputs,
                                    const c10d::AllgatherOptions &opts) {
    checkPairs(outputs.size(), inputs.size());
    std::vector<Tensors> lists;
    Tensors sources, results;
    for (const Tensors &list : outputs) {
        checkPairs(list.size(), inputs.size() * size_);
        results.insert(results.end(), list.begin(), list.end());
        for (size_t i = 0; i < inputs.size(); i++) {
            sources.push_back(inputs[i]);
            lists.emplace_back();
            for (size_t place = i; place < list.size(); place += inputs.size())
                lists.back().push_back(list[place]);
        }
    }
    WorkPtr work = allgatherLists(lists, sources, std::move(results), opts);
    if (auto *eager = dynamic_cast<Work *>(work.get()))
        eager->splitOutputs(outputs.size());
    return work;
}

} // namespace ferry

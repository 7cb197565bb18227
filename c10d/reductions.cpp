#include "backend.hpp"
#include "blocks.hpp"

namespace ferry {

using c10d::OpType;

WorkPtr Backend::allreduce(Tensors &tensors, const c10d::AllreduceOptions &opts) try {
    if (isLocalList(tensors))
        return allreduceLocalList(tensors, opts);
    if (onlyOne(tensors).is_sparse())
        return allreduceSparse(tensors[0], tensors, opts);
    return allreduceEach(tensors, opts);
} catch (...) {
    refuse();
}

WorkPtr Backend::allreduce_sparse(Tensors &tensors, const c10d::AllreduceOptions &opts) {
    return allreduce(tensors, opts);
}

WorkPtr Backend::allreduce_coalesced(Tensors &tensors,
                                     const c10d::AllreduceCoalescedOptions &opts) try {
    return allreduceEach(tensors, opts);
} catch (...) {
    refuse();
}

WorkPtr Backend::allreduceEach(Tensors &tensors, const c10d::AllreduceOptions &opts) {
    Staging staging = stageCollective(firstOf(tensors));
    Operator reduction(opts.reduceOp);
    c10::SmallVector<Part, 1> parts;
    for (const at::Tensor &tensor : tensors) {
        reduction.checkAppliesTo(tensor, tensors[0]);
        Buffer buffer = staging.inputAndOutput(tensor);
        parts.push_back({buffer, buffer, Elements::toReduce(tensor, opts.reduceOp)});
    }
    return launch({{OpType::ALLREDUCE, "all_reduce", tensors}, opts, tensors, parts.size()},
                  std::move(staging), [=](size_t call, ferry_comm *comm, ferry_options &options) {
                      const auto &[send, recv, elements] = parts[call];
                      options.factor = &reduction.factor;
                      return ferry_all_reduce(send.data, recv.data, elements.in(recv.bytes),
                                              elements.dtype, reduction.op, comm, &options);
                  });
}

WorkPtr Backend::reduce(Tensors &tensors, const c10d::ReduceOptions &opts) try {
    const at::Tensor &tensor = onlyOne(tensors);
    int root = checkedRank(opts.rootRank, size_, "root");
    Staging staging = stageCollective(tensor);
    Operator reduction(opts.reduceOp);
    Elements elements = Elements::toReduce(tensor, opts.reduceOp);
    Buffer buffer = rank_ == root ? staging.inputAndOutput(tensor) : staging.input(tensor);
    return launch({{OpType::REDUCE, "reduce", tensors}, opts, tensors}, std::move(staging),
                  [=](size_t, ferry_comm *comm, ferry_options &options) {
                      options.factor = &reduction.factor;
                      return ferry_reduce(buffer.data, buffer.data, elements.in(buffer.bytes),
                                          elements.dtype, reduction.op, root, comm, &options);
                  });
} catch (...) {
    refuse();
}

WorkPtr Backend::reduce_scatter(Tensors &outputs, std::vector<Tensors> &inputs,
                                const c10d::ReduceScatterOptions &opts) try {
    const at::Tensor &output = onlyOne(outputs);
    Staging staging = stageCollective(output);
    Operator reduction(opts.reduceOp);
    Elements elements = Elements::toReduce(output, opts.reduceOp);
    Buffer recv = staging.output(output);
    Blocks send = Blocks::inputs(staging, onlyOne(inputs), output, size_);
    checkHolds(output, inputs[0][rank_], 1);
    return launch({{OpType::REDUCE_SCATTER, "reduce_scatter", inputs[0]}, opts, outputs},
                  std::move(staging), [=](size_t, ferry_comm *comm, ferry_options &options) {
                      options.factor = &reduction.factor;
                      return ferry_reduce_scatter_v(send.addresses.data(), recv.data,
                                                    send.counts.data(), elements.dtype,
                                                    reduction.op, comm, &options);
                  });
} catch (...) {
    refuse();
}

WorkPtr Backend::_reduce_scatter_base(at::Tensor &output, at::Tensor &input,
                                      const c10d::ReduceScatterOptions &opts) {
    Tensors outputs = {output};
    Tensors inputs = {input};
    return reduce_scatter_tensor_coalesced(outputs, inputs, opts);
}

WorkPtr Backend::reduce_scatter_tensor_coalesced(Tensors &outputs, Tensors &inputs,
                                                 const c10d::ReduceScatterOptions &opts) try {
    checkPairs(outputs.size(), inputs.size());
    Staging staging = stageCollective(firstOf(inputs));
    Operator reduction(opts.reduceOp);
    c10::SmallVector<Part, 1> parts;
    for (size_t i = 0; i < inputs.size(); i++) {
        checkHolds(inputs[i], outputs[i], size_);
        reduction.checkAppliesTo(inputs[i], inputs[0]);
        staging.setPart(i);
        Buffer recv = staging.output(outputs[i]);
        parts.push_back({staging.input(inputs[i], recv.bytes), recv,
                         Elements::toReduce(inputs[i], opts.reduceOp)});
    }
    return launch(
        {{OpType::_REDUCE_SCATTER_BASE, "reduce_scatter", inputs}, opts, outputs, parts.size()},
        std::move(staging), [=](size_t call, ferry_comm *comm, ferry_options &options) {
            const auto &[send, recv, elements] = parts[call];
            options.factor = &reduction.factor;
            return ferry_reduce_scatter(send.data, recv.data, elements.in(recv.bytes),
                                        elements.dtype, reduction.op, comm, &options);
        });
} catch (...) {
    refuse();
}

} // namespace ferry

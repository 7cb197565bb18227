// The collectives that only move data.
#include "backend.hpp"
#include "blocks.hpp"

namespace ferry {

using c10d::OpType;

namespace {

// Cuts a flat tensor along its first dimension, evenly if no splits are given.
Blocks cutRows(const at::Tensor &tensor, Buffer buffer, std::vector<int64_t> splits, int size) {
    int64_t rows = tensor.dim() ? tensor.size(0) : 1;
    if (splits.empty())
        splits.assign(size, rows / size);
    int64_t sum = 0;
    bool fits = splits.size() == static_cast<size_t>(size);
    for (int64_t split : splits)
        fits = fits && split >= 0 && split <= rows && (sum += split) <= rows;
    TORCH_CHECK_VALUE(fits && sum == rows, "Ferry: ", rows, " rows cannot be split among ", size,
                      " ranks as ", c10::IntArrayRef(splits));
    size_t rowBytes = rows ? buffer.bytes / rows : 0;
    Blocks blocks;
    for (int64_t split : splits) {
        blocks.add({buffer.data, split * rowBytes}, Elements::toMove(tensor));
        buffer.data += split * rowBytes;
    }
    return blocks;
}

} // namespace

WorkPtr Backend::broadcast(Tensors &tensors, const c10d::BroadcastOptions &opts) try {
    if (isLocalList(tensors))
        return broadcastLocalList(tensors, opts);
    const at::Tensor &tensor = onlyOne(tensors);
    int root = checkedRank(opts.rootRank, size_, "root");
    Staging staging = stageCollective(tensor);
    Elements elements = Elements::toMove(tensor);
    Buffer buffer = rank_ == root ? staging.input(tensor) : staging.output(tensor);
    return launch({{OpType::BROADCAST, "broadcast", tensors}, opts, tensors}, std::move(staging),
                  [=](size_t, ferry_comm *comm, ferry_options &options) {
                      return ferry_broadcast(buffer.data, buffer.data, elements.in(buffer.bytes),
                                             elements.dtype, root, comm, &options);
                  });
} catch (...) {
    refuse();
}

// Gathers each input into its list.
WorkPtr Backend::allgatherLists(std::vector<Tensors> &lists, Tensors &inputs, Tensors results,
                                const c10d::AllgatherOptions &opts) {
    Staging staging = stageCollective(firstOf(inputs));
    std::vector<Blocks> recv(inputs.size());
    std::vector<Buffer> send;
    std::vector<ferry_dtype> dtypes;
    for (size_t i = 0; i < inputs.size(); i++) {
        Blocks::check(lists[i], inputs[i], size_);
        checkHolds(lists[i][rank_], inputs[i], 1);
    }
    for (int rank = 0; rank < size_; rank++)
        for (size_t i = 0; i < inputs.size(); i++) {
            staging.setPart(i);
            recv[i].add(staging.output(lists[i][rank]), Elements::toMove(inputs[i]));
        }
    for (size_t i = 0; i < inputs.size(); i++) {
        staging.setPart(i);
        send.push_back(staging.input(inputs[i]));
        dtypes.push_back(Elements::toMove(inputs[i]).dtype);
    }
    return launch(
        {{OpType::ALLGATHER, "all_gather", inputs}, opts, std::move(results), inputs.size()},
        std::move(staging), [=](size_t i, ferry_comm *comm, ferry_options &options) {
            return ferry_all_gather_v(send[i].data, recv[i].addresses.data(), recv[i].counts.data(),
                                      dtypes[i], comm, &options);
        });
}

WorkPtr Backend::allgather(std::vector<Tensors> &outputs, Tensors &inputs,
                           const c10d::AllgatherOptions &opts) try {
    if (isLocalList(inputs))
        return allgatherLocalList(outputs, inputs, opts);
    Tensors &list = onlyOne(outputs);
    at::Tensor &input = onlyOne(inputs);
    // vLLM passes the whole output as a list of one, which XCCL happens to accept.
    if (list.size() == 1 && list[0].numel() == input.numel() * size_)
        return allgatherEach(list, inputs, opts);
    return allgatherLists(outputs, inputs, list, opts);
} catch (...) {
    refuse();
}

// The outer list of `outputs` has an entry for each rank, and the inner one for each input.
WorkPtr Backend::allgather_coalesced(std::vector<Tensors> &outputs, Tensors &inputs,
                                     const c10d::AllgatherOptions &opts) try {
    std::vector<Tensors> lists(inputs.size());
    Tensors results;
    for (const Tensors &ofRank : outputs) {
        checkPairs(ofRank.size(), inputs.size());
        for (size_t i = 0; i < inputs.size(); i++)
            lists[i].push_back(results.emplace_back(ofRank[i]));
    }
    return allgatherLists(lists, inputs, std::move(results), opts);
} catch (...) {
    refuse();
}

WorkPtr Backend::_allgather_base(at::Tensor &output, at::Tensor &input,
                                 const c10d::AllgatherOptions &opts) try {
    return allgatherEach({output}, {input}, opts);
} catch (...) {
    refuse();
}

WorkPtr Backend::allgather_into_tensor_coalesced(Tensors &outputs, Tensors &inputs,
                                                 const c10d::AllgatherOptions &opts) try {
    return allgatherEach(outputs, inputs, opts);
} catch (...) {
    refuse();
}

WorkPtr Backend::allgatherEach(Tensors outputs, Tensors inputs,
                               const c10d::AllgatherOptions &opts) {
    checkPairs(outputs.size(), inputs.size());
    Staging staging = stageCollective(firstOf(inputs));
    c10::SmallVector<Part, 1> parts;
    for (size_t i = 0; i < inputs.size(); i++) {
        checkHolds(outputs[i], inputs[i], size_);
        staging.setPart(i);
        Buffer recv = staging.output(outputs[i]);
        parts.push_back(
            {staging.input(inputs[i], recv.bytes / size_), recv, Elements::toMove(inputs[i])});
    }
    return launch({{OpType::_ALLGATHER_BASE, "all_gather", inputs}, opts, outputs, parts.size()},
                  std::move(staging), [=](size_t call, ferry_comm *comm, ferry_options &options) {
                      const auto &[send, recv, elements] = parts[call];
                      return ferry_all_gather(send.data, recv.data, elements.in(send.bytes),
                                              elements.dtype, comm, &options);
                  });
}

WorkPtr Backend::gather(std::vector<Tensors> &outputs, Tensors &inputs,
                        const c10d::GatherOptions &opts) try {
    const at::Tensor &input = onlyOne(inputs);
    int root = checkedRank(opts.rootRank, size_, "root");
    Staging staging = stageCollective(input);
    Elements elements = Elements::toMove(input);
    Tensors results = rank_ == root ? onlyOne(outputs) : Tensors();
    for (const at::Tensor &result : results)
        checkHolds(result, input, 1);
    Blocks recv = rank_ == root ? Blocks::outputs(staging, results, input, size_)
                                : Blocks::like(elements.in(input.nbytes()), size_);
    Buffer send = staging.input(input);
    return launch({{OpType::GATHER, "gather", inputs}, opts, results}, std::move(staging),
                  [=](size_t, ferry_comm *comm, ferry_options &options) {
                      return ferry_gather_v(send.data, recv.addresses.data(), recv.counts.data(),
                                            elements.dtype, root, comm, &options);
                  });
} catch (...) {
    refuse();
}

WorkPtr Backend::gather_single(at::Tensor &output, at::Tensor &input,
                               const c10d::GatherOptions &opts) try {
    int root = checkedRank(opts.rootRank, size_, "root");
    Staging staging = stageCollective(input);
    Elements elements = Elements::toMove(input);
    if (rank_ == root)
        checkHolds(output, input, size_);
    Buffer recv = rank_ == root ? staging.output(output) : Buffer();
    Buffer send = staging.input(input, recv.bytes / size_);
    return launch(
        {{OpType::GATHER, "gather", input}, opts, rank_ == root ? Tensors{output} : Tensors()},
        std::move(staging), [=](size_t, ferry_comm *comm, ferry_options &options) {
            return ferry_gather(send.data, recv.data, elements.in(send.bytes), elements.dtype, root,
                                comm, &options);
        });
} catch (...) {
    refuse();
}

WorkPtr Backend::scatter(Tensors &outputs, std::vector<Tensors> &inputs,
                         const c10d::ScatterOptions &opts) try {
    const at::Tensor &output = onlyOne(outputs);
    int root = checkedRank(opts.rootRank, size_, "root");
    Staging staging = stageCollective(output);
    Elements elements = Elements::toMove(output);
    Tensors sources = rank_ == root ? onlyOne(inputs) : Tensors();
    for (const at::Tensor &source : sources)
        checkHolds(source, output, 1);
    Buffer recv = staging.output(output);
    Blocks send = rank_ == root ? Blocks::inputs(staging, sources, output, size_)
                                : Blocks::like(elements.in(recv.bytes), size_);
    return launch({{OpType::SCATTER, "scatter", sources}, opts, outputs}, std::move(staging),
                  [=](size_t, ferry_comm *comm, ferry_options &options) {
                      return ferry_scatter_v(send.addresses.data(), recv.data, send.counts.data(),
                                             elements.dtype, root, comm, &options);
                  });
} catch (...) {
    refuse();
}

WorkPtr Backend::alltoall(Tensors &outputs, Tensors &inputs,
                          const c10d::AllToAllOptions &opts) try {
    const at::Tensor &first = firstOf(inputs);
    Staging staging = stageCollective(first);
    Blocks recv = Blocks::outputs(staging, outputs, first, size_);
    Blocks send = Blocks::inputs(staging, inputs, first, size_);
    ferry_dtype dtype = Elements::toMove(first).dtype;
    return launch({{OpType::ALLTOALL, "all_to_all", inputs}, opts, outputs}, std::move(staging),
                  [=](size_t, ferry_comm *comm, ferry_options &options) {
                      return ferry_all_to_all_v(send.addresses.data(), send.counts.data(),
                                                recv.addresses.data(), recv.counts.data(), dtype,
                                                comm, &options);
                  });
} catch (...) {
    refuse();
}

WorkPtr Backend::alltoall_base(at::Tensor &output, at::Tensor &input,
                               std::vector<int64_t> &outputSplits,
                               std::vector<int64_t> &inputSplits,
                               const c10d::AllToAllOptions &opts) try {
    Staging staging = stageCollective(input);
    bool even = outputSplits.empty() && inputSplits.empty();
    checkSameType(output, input);
    if (even)
        checkHolds(output, input, 1);
    Blocks recv = cutRows(output, staging.output(output), outputSplits, size_);
    Buffer whole = staging.input(input, even ? std::optional<size_t>(0) : std::nullopt);
    Blocks send = cutRows(input, whole, inputSplits, size_);
    ferry_dtype dtype = Elements::toMove(input).dtype;
    return launch({{OpType::ALLTOALL_BASE, "all_to_all", input}, opts, {output}},
                  std::move(staging), [=](size_t, ferry_comm *comm, ferry_options &options) {
                      if (even)
                          return ferry_all_to_all(send.addresses[0], recv.addresses[0],
                                                  send.counts[0], dtype, comm, &options);
                      return ferry_all_to_all_v(send.addresses.data(), send.counts.data(),
                                                recv.addresses.data(), recv.counts.data(), dtype,
                                                comm, &options);
                  });
} catch (...) {
    refuse();
}

} // namespace ferry

// Turns any tensors into the flat, aligned buffers that libferry takes.
#pragma once

#include "footprint.hpp"

#include <ATen/ATen.h>
#include <ferry.h>
#include <torch/csrc/distributed/c10d/Types.hpp>

#include <functional>
#include <optional>
#include <vector>

namespace ferry {

// A tensor's elements in index order, whatever its strides. Ranks may lay theirs out differently.
struct Buffer {
    char *data = nullptr;
    size_t bytes = 0;
};

// How a tensor's type travels: complex as pairs, and types that libferry lacks as bytes.
struct Elements {
    ferry_dtype dtype;
    size_t size;

    static Elements toMove(const at::Tensor &tensor);
    static Elements toReduce(const at::Tensor &tensor, const c10d::ReduceOp &op);
    size_t in(size_t bytes) const { return bytes / size; }
};

struct Operator {
    ferry_op op;
    double factor = 1;

    explicit Operator(const c10d::ReduceOp &reduceOp);
    // For a coalesced call, which libferry would refuse only after it has run the earlier parts.
    void checkAppliesTo(const at::Tensor &tensor, const at::Tensor &first) const;
};

// CUDA loads a kernel at its first launch, which waits for all streams, even one that waits for a
// peer. This launches the kernels that copy to and from contiguous copies, while no stream does.
void loadCopyKernels(c10::Device device);

// A call reads all its inputs as they were, and then writes its outputs in the order of their
// staging. A tensor for which libferry cannot do that is replaced by a flat copy, its contiguous
// copy.
class Staging {
public:
    // Called before a tensor is touched. Gives whether an output must have a contiguous copy in any
    // case.
    using BeforeUse = std::function<bool(const Footprint &, bool usesCopy)>;
    struct Write {
        Footprint footprint;
        bool usesCopy;
        size_t part;
    };
    using Writes = c10::SmallVector<Write, 1>;

    // All tensors must be on the device of this one.
    explicit Staging(const at::Tensor &first, BeforeUse beforeUse = nullptr);
    explicit Staging(c10::Device device) : device_(device) {}

    // Gives every tensor a contiguous copy in host memory, so that libferry never touches the
    // device.
    void passThroughHost() { throughHost_ = true; }
    // Which of a coalesced call's parts the next tensors belong to. libferry runs them in turn.
    void setPart(size_t part) { part_ = part; }

    // Outputs come first: an input that overlaps one is then copied, unless it is in place, a whole
    // number of `blockBytes` (or with 0, no bytes) from the start of an output of its own part.
    Buffer output(const at::Tensor &tensor);
    Buffer input(const at::Tensor &tensor, std::optional<size_t> blockBytes = 0);
    Buffer inputAndOutput(const at::Tensor &tensor);

    c10::Device device() const { return device_; }
    bool passesThroughHost() const { return throughHost_; }
    const Writes &writes() const { return writes_; }
    bool needsCopyBack() const { return !copyBacks_.empty(); }
    // On the current stream.
    void copyBack();

private:
    void checkUsable(const at::Tensor &tensor) const;
    at::Tensor contiguousCopyOf(const at::Tensor &tensor, bool withValues) const;
    Buffer hold(const at::Tensor &flat);
    Buffer write(const at::Tensor &tensor, bool keepValues);
    bool isOverwritten(const Footprint &input, std::optional<size_t> blockBytes) const;

    c10::Device device_;
    BeforeUse beforeUse_;
    bool throughHost_ = false;
    size_t part_ = 0;
    // Not the tensors, which the program can point at other memory meanwhile.
    std::vector<c10::Storage> held_;
    Writes writes_;
    std::vector<std::pair<at::Tensor, at::Tensor>> copyBacks_; // to, from
};

} // namespace ferry

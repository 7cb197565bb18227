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

// The element type that libferry is given. Complex numbers travel as pairs of reals, and types that
// libferry lacks as bytes.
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
    // Checks a part of a coalesced call whose type differs from the first part's. libferry would
    // refuse that part too, but only after the earlier ones had changed their tensors.
    void checkAppliesTo(const at::Tensor &tensor, const at::Tensor &first) const;
};

// Launches the staging copies' kernels once, before any stream waits for a peer. CUDA loads a
// kernel at its first launch, and that waits for all streams.
void loadCopyKernels(c10::Device device);

// Prepares a call's tensors. The call must read all inputs as they were, and then write its outputs
// in the order of their staging. Where libferry cannot do that, it is given a contiguous copy.
class Staging {
public:
    // Runs before a tensor is touched. Returning true makes an output use a contiguous copy.
    using BeforeUse = std::function<bool(const Footprint &, bool usesCopy)>;
    struct Write {
        Footprint footprint;
        bool usesCopy;
        size_t part;
    };
    using Writes = c10::SmallVector<Write, 1>;

    // All of the call's tensors must be on the device of `first`.
    explicit Staging(const at::Tensor &first, BeforeUse beforeUse = nullptr);
    explicit Staging(c10::Device device) : device_(device) {}

    // Gives every tensor a contiguous copy in host memory, so that libferry never touches the
    // device.
    void passThroughHost() { throughHost_ = true; }
    // Sets the part of a coalesced call that the next tensors belong to. Parts run in turn.
    void setPart(size_t part) { part_ = part; }

    // Stage the outputs first. An input that overlaps one is then copied, unless it is in place: a
    // multiple of `blockBytes` from the start of an output of its own part, or with 0, at that
    // start.
    Buffer output(const at::Tensor &tensor);
    Buffer input(const at::Tensor &tensor, std::optional<size_t> blockBytes = 0);
    Buffer inputAndOutput(const at::Tensor &tensor);

    c10::Device device() const { return device_; }
    bool passesThroughHost() const { return throughHost_; }
    const Writes &writes() const { return writes_; }
    bool needsCopyBack() const { return !copyBacks_.empty(); }
    // Copies the results from the contiguous copies to their tensors, in the current stream.
    void copyBack();
    // Whether copyBack allocates and frees memory.
    bool copyBackHasTemporaries() const;
    // Tells PyTorch's allocator that the stream uses all of the call's memory.
    void recordUseBy(const c10::Stream &stream) const;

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
    // The storages are held, since the program can point a tensor at other memory meanwhile.
    std::vector<c10::Storage> held_;
    Writes writes_;
    std::vector<std::pair<at::Tensor, at::Tensor>> copyBacks_; // to, from
};

} // namespace ferry

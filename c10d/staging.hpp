// Turns any tensors into the flat, aligned buffers that libferry takes.
#pragma once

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
};

// The memory between a tensor's first and last elements.
struct Footprint {
    const char *begin, *end;
    bool isDense;
    bool hasTwin; // libferry gets a flat copy in its place
};

class Staging {
public:
    // Called before a tensor is touched. Gives whether an output must have a twin in any case.
    using BeforeUse = std::function<bool(const Footprint &)>;

    // All tensors must be on the device of this one.
    explicit Staging(const at::Tensor &first, BeforeUse beforeUse = nullptr);
    explicit Staging(c10::Device device) : device_(device) {}

    // Outputs come first: an input that overlaps one is then copied, unless it is in place, a whole
    // number of `blockBytes` (or with 0, no bytes) from that output's start.
    Buffer output(const at::Tensor &tensor);
    Buffer input(const at::Tensor &tensor, std::optional<size_t> blockBytes = 0);
    Buffer inputAndOutput(const at::Tensor &tensor);

    c10::Device device() const { return device_; }
    const std::vector<Footprint> &writes() const { return writes_; }
    bool needsCopyBack() const { return !copyBacks_.empty(); }
    // On the current stream.
    void copyBack();

private:
    void checkUsable(const at::Tensor &tensor) const;
    Buffer hold(const at::Tensor &flat);
    Buffer write(const at::Tensor &tensor, bool keepValues);
    bool overlapsAnOutput(const at::Tensor &flat, std::optional<size_t> blockBytes) const;

    c10::Device device_;
    BeforeUse beforeUse_;
    // Not the tensors, which the program can point at other memory meanwhile.
    std::vector<c10::Storage> held_;
    std::vector<Footprint> writes_;
    std::vector<Buffer> outputs_;
    std::vector<std::pair<at::Tensor, at::Tensor>> copyBacks_; // to, from
};

} // namespace ferry

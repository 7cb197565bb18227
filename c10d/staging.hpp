// Turns any tensors into the flat, aligned buffers that libferry takes.
#pragma once

#include <ATen/ATen.h>
#include <ferry.h>
#include <torch/csrc/distributed/c10d/Types.hpp>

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

class Staging {
public:
    // All tensors must be on the device of this one.
    explicit Staging(const at::Tensor &first);
    explicit Staging(c10::Device device) : device_(device) {}

    // Outputs come first: an input that overlaps one is then copied, unless it is in place, a whole
    // number of `blockBytes` (or with 0, no bytes) from that output's start.
    Buffer output(const at::Tensor &tensor);
    Buffer input(const at::Tensor &tensor, std::optional<size_t> blockBytes = 0);
    Buffer inputAndOutput(const at::Tensor &tensor);

    c10::Device device() const { return device_; }
    bool needsCopyBack() const { return !copyBacks_.empty(); }
    // On the current stream.
    void copyBack();

private:
    void checkUsable(const at::Tensor &tensor) const;
    Buffer hold(const at::Tensor &flat);
    Buffer write(const at::Tensor &tensor, bool keepValues);

    c10::Device device_;
    std::vector<at::Tensor> held_;
    std::vector<Buffer> outputs_;
    std::vector<std::pair<at::Tensor, at::Tensor>> copyBacks_; // to, from
};

} // namespace ferry

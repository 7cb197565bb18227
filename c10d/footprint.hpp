// The bytes that a tensor's elements occupy.
#pragma once

#include <ATen/core/Tensor.h>

namespace ferry {

class Footprint {
public:
    explicit Footprint(const at::Tensor &tensor);

    int64_t begin() const { return begin_; }
    // The number of bytes from the first element's start to the last one's end.
    int64_t span() const { return end_ - begin_; }
    // Whether the two share a byte. The answer is exact, so two columns of a matrix do not overlap.
    // If the strides are so irregular that the search runs too long, the answer is true.
    bool overlaps(const Footprint &other) const {
        return std::max(begin_, other.begin_) < std::min(end_, other.end_) && sharesBytes(other);
    }
    // Returns false only if no two elements share memory.
    bool mayOverlapItself() const;
    // Returns the width of a window from begin() that holds every byte's address, modulo `period`.
    int64_t widthModulo(int64_t period) const;
    // Returns the stride that is largest relative to its widthModulo, if the tensor is strided.
    std::optional<int64_t> sparsestPeriod() const;
    bool operator==(const Footprint &) const = default;

    // One dimension of the tensor, with its stride in bytes.
    struct Axis {
        int64_t stride, lastIndex;
        bool operator==(const Axis &) const = default;
    };
    using Axes = c10::SmallVector<Axis, 4>;

private:
    bool sharesBytes(const Footprint &other) const;

    int64_t begin_, end_;
    int64_t runBytes_; // contiguous bytes at each position on the axes
    Axes axes_;        // sorted by stride
};

} // namespace ferry

// The bytes that a tensor's elements occupy.
#pragma once

#include <ATen/core/Tensor.h>

namespace ferry {

class Footprint {
public:
    explicit Footprint(const at::Tensor &tensor);

    int64_t begin() const { return begin_; }
    // From the first element's start to the last one's end.
    int64_t span() const { return end_ - begin_; }
    // Exact, so that two columns of a matrix are apart, unless the strides are so irregular that
    // the search runs too long. The answer is then yes.
    bool overlaps(const Footprint &other) const {
        return std::max(begin_, other.begin_) < std::min(end_, other.end_) && sharesBytes(other);
    }
    // False only if no two elements share memory.
    bool mayOverlapItself() const;
    // Modulo `period`, every byte lies in a window of this width that starts at begin().
    int64_t widthModulo(int64_t period) const;
    // The stride of which that window covers the smallest part, if the tensor is strided.
    std::optional<int64_t> sparsestPeriod() const;
    bool operator==(const Footprint &) const = default;

    // A dimension, in bytes.
    struct Axis {
        int64_t stride, lastIndex;
        bool operator==(const Axis &) const = default;
    };
    using Axes = c10::SmallVector<Axis, 4>;

private:
    bool sharesBytes(const Footprint &other) const;

    int64_t begin_, end_;
    int64_t runBytes_; // at each position that the axes lead to
    Axes axes_;        // by rising stride
};

} // namespace ferry

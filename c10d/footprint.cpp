#include "footprint.hpp"

#include <numeric>

namespace ferry {
namespace {

// The limit of the search for a shared byte. Views of one tensor need a few steps a dimension.
constexpr int64_t kMostSearchSteps = 1 << 22;

void sortByStride(Footprint::Axes &axes) {
    std::sort(axes.begin(), axes.end(),
              [](Footprint::Axis a, Footprint::Axis b) { return a.stride < b.stride; });
}

// Whether some index on each axis gives a total offset from `low` to `high`.
bool canReach(c10::ArrayRef<Footprint::Axis> axes, int64_t low, int64_t high, int64_t &stepsLeft) {
    int64_t furthest = 0;
    int64_t divisor = 0;
    for (auto [stride, lastIndex] : axes) {
        furthest += stride * lastIndex;
        divisor = std::gcd(divisor, stride);
    }
    if (high < 0 || low > furthest || (divisor && high - high % divisor < low))
        return false;
    if (low <= 0 || --stepsLeft < 0)
        return true;
    auto [stride, lastIndex] = axes.back();
    int64_t shortfall = std::max<int64_t>(low - (furthest - stride * lastIndex), 0);
    for (int64_t index = (shortfall + stride - 1) / stride;
         index <= std::min(lastIndex, high / stride); index++)
        if (--stepsLeft < 0 || canReach(axes.slice(0, axes.size() - 1), low - index * stride,
                                        high - index * stride, stepsLeft))
            return true;
    return false;
}

} // namespace

Footprint::Footprint(const at::Tensor &tensor)
    : begin_(reinterpret_cast<intptr_t>(tensor.const_data_ptr())),
      end_(begin_ + static_cast<int64_t>(tensor.nbytes())), runBytes_(span()) {
    if (tensor.is_contiguous())
        return;
    runBytes_ = tensor.element_size();
    end_ = begin_ + runBytes_;
    for (int64_t dim = 0; dim < tensor.dim(); dim++) {
        Axis axis = {tensor.stride(dim) * runBytes_, tensor.size(dim) - 1};
        end_ += axis.stride * axis.lastIndex;
        if (axis.stride && axis.lastIndex)
            axes_.push_back(axis);
    }
    sortByStride(axes_);
}

// Counting the other footprint's indices back from its end makes every term positive. A byte is
// then shared if the two offsets add up to the distance from this one's first byte to the other's
// last.
bool Footprint::sharesBytes(const Footprint &other) const {
    Axes both = axes_;
    for (Axis axis : other.axes_) {
        auto *same = std::find_if(both.begin(), both.end(),
                                  [&](Axis each) { return each.stride == axis.stride; });
        if (same == both.end())
            both.push_back(axis);
        else
            same->lastIndex += axis.lastIndex;
    }
    sortByStride(both);
    int64_t distance = other.end_ - 1 - begin_;
    int64_t stepsLeft = kMostSearchSteps;
    return canReach(both, distance - (runBytes_ - 1) - (other.runBytes_ - 1), distance, stepsLeft);
}

int64_t Footprint::widthModulo(int64_t period) const {
    int64_t width = runBytes_;
    for (auto [stride, lastIndex] : axes_)
        width += stride % period * lastIndex;
    return width;
}

std::optional<int64_t> Footprint::sparsestPeriod() const {
    auto sparsity = [&](Axis axis) { return axis.stride / widthModulo(axis.stride); };
    const Axis *best = std::max_element(axes_.begin(), axes_.end(),
                                        [&](Axis a, Axis b) { return sparsity(a) < sparsity(b); });
    return axes_.empty() ? std::nullopt : std::optional(best->stride);
}

bool Footprint::mayOverlapItself() const {
    int64_t reach = runBytes_;
    for (auto [stride, lastIndex] : axes_) {
        if (stride < reach)
            return true;
        reach += stride * lastIndex;
    }
    return false;
}

} // namespace ferry

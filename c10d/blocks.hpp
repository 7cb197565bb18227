// Checks the shapes of a collective's tensors, and turns lists of tensors into libferry's blocks.
#pragma once

#include "staging.hpp"

namespace ferry {

template <typename Item> Item &onlyOne(std::vector<Item> &items) {
    TORCH_CHECK_VALUE(items.size() == 1, "Ferry takes one tensor a call, not ", items.size());
    return items[0];
}

inline const at::Tensor &firstOf(const std::vector<at::Tensor> &tensors) {
    TORCH_CHECK_VALUE(!tensors.empty(), "Ferry: the list of tensors is empty");
    return tensors[0];
}

inline void checkSameType(const at::Tensor &a, const at::Tensor &b) {
    TORCH_CHECK_TYPE(a.scalar_type() == b.scalar_type(), "Ferry: one call has tensors of ",
                     a.scalar_type(), " and of ", b.scalar_type());
}

inline void checkPairs(size_t outputs, size_t inputs) {
    TORCH_CHECK_VALUE(outputs == inputs, "Ferry: ", inputs, " inputs have ", outputs, " outputs");
}

// `whole` must hold `blocks` times the elements of `block`, in any shape.
inline void checkHolds(const at::Tensor &whole, const at::Tensor &block, int blocks) {
    checkSameType(whole, block);
    TORCH_CHECK_VALUE(whole.numel() == block.numel() * blocks, "Ferry: a tensor of ", whole.numel(),
                      " elements does not match ", blocks, " of ", block.numel());
}

inline int checkedRank(int64_t rank, int size, const char *role) {
    TORCH_CHECK_VALUE(rank >= 0 && rank < size, "Ferry: the ", role, " is ", rank,
                      ", but the ranks are 0 to ", size - 1);
    return static_cast<int>(rank);
}

struct Blocks {
    std::vector<void *> addresses;
    std::vector<size_t> counts;

    void add(Buffer buffer, Elements elements) {
        addresses.push_back(buffer.data);
        counts.push_back(elements.in(buffer.bytes));
    }

    // Checks that there is one tensor for each rank, and that all have the type of `like`.
    static void check(const std::vector<at::Tensor> &tensors, const at::Tensor &like, int size) {
        TORCH_CHECK_VALUE(tensors.size() == static_cast<size_t>(size), "Ferry: a list of ",
                          tensors.size(), " tensors is given for ", size, " ranks");
        for (const at::Tensor &tensor : tensors)
            checkSameType(tensor, like);
    }

    template <typename Stage>
    static Blocks of(const std::vector<at::Tensor> &tensors, const at::Tensor &like, int size,
                     Stage &&stage) {
        check(tensors, like, size);
        Blocks blocks;
        for (const at::Tensor &tensor : tensors)
            blocks.add(stage(tensor), Elements::toMove(like));
        return blocks;
    }

    static Blocks outputs(Staging &staging, const std::vector<at::Tensor> &tensors,
                          const at::Tensor &like, int size) {
        return of(tensors, like, size,
                  [&](const at::Tensor &each) { return staging.output(each); });
    }

    static Blocks inputs(Staging &staging, const std::vector<at::Tensor> &tensors,
                         const at::Tensor &like, int size) {
        return of(tensors, like, size, [&](const at::Tensor &each) { return staging.input(each); });
    }

    // The blocks for a rank that is not the root: no addresses, and every count equal to its own.
    static Blocks like(size_t count, int size) {
        return {std::vector<void *>(size), std::vector<size_t>(size, count)};
    }
};

// The buffers of one libferry call within a coalesced call.
struct Part {
    Buffer send, recv;
    Elements elements;
};

} // namespace ferry

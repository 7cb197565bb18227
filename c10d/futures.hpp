// Completes a call's future.
#pragma once

#include <ATen/ATen.h>
#include <ATen/core/ivalue.h>

namespace ferry {

// A future's users wait for the current stream of each card on which its value has a tensor. A rank
// with no outputs, as in a gather, must still wait before it changes its input.
inline void completeOn(c10::ivalue::Future &future, const std::vector<at::Tensor> &outputs,
                       std::optional<c10::Device> card) {
    if (!outputs.empty() || !card) {
        future.markCompleted(outputs);
        return;
    }
    at::Tensor marker = at::empty({0}, at::TensorOptions(*card));
    future.markCompleted(outputs, std::vector{marker.storage().getWeakStorageImpl()});
}

} // namespace ferry

// Completes a call's futures.
#pragma once

#include <ATen/ATen.h>
#include <ATen/core/ivalue.h>
#include <torch/csrc/distributed/c10d/Work.hpp>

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

inline c10::List<c10::List<at::Tensor>> inLists(at::TensorList outputs, size_t count) {
    c10::List<c10::List<at::Tensor>> lists;
    for (size_t length = outputs.size() / count; lists.size() < count;)
        lists.push_back(c10::List<at::Tensor>(outputs.slice(lists.size() * length, length)));
    return lists;
}

// Returns a future for Work::getFutureResult, which is complete if the result is known.
inline c10::intrusive_ptr<c10::ivalue::Future>
resultFuture(std::optional<c10d::WorkResult> result) {
    auto future = c10::make_intrusive<c10::ivalue::Future>(c10::AnyEnumType::get());
    if (result)
        future->markCompleted(static_cast<int64_t>(*result));
    return future;
}

} // namespace ferry

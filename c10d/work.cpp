#include "work.hpp"

#include "completions.hpp"
#include "cuda_streams.hpp"
#include "futures.hpp"
#include "interrupts.hpp"

#include <ATen/record_function.h>
#include <c10/core/StreamGuard.h>
#include <c10/util/ScopeExit.h>
#include <torch/csrc/distributed/c10d/ProcessGroup.hpp>

#include <algorithm>

namespace ferry {
namespace {

thread_local bool runningCallbacks = false;

} // namespace

Work::Work(uint64_t workId, int rank, const std::string &backendName, const Label &label,
           uint64_t sequence, Operations operations, std::vector<at::Tensor> outputs)
    : c10d::Work(rank, label.type,
                 at::hasCallbacks() ? (backendName + ":" + label.name).c_str() : nullptr,
                 at::hasCallbacks() ? std::optional(label.inputs.vec()) : std::nullopt),
      workId_(workId), sequence_(sequence), operations_(std::move(operations)),
      outputs_(std::move(outputs)) {}

uint64_t Work::nextWorkId() {
    static std::atomic<uint64_t> last = 0;
    return ++last;
}

c10::intrusive_ptr<Work> Work::self() {
    return c10::intrusive_ptr<Work>::unsafe_reclaim_from_nonowning(this);
}

void Work::noteIssued(bool isTracked) {
    isTracked_ = isTracked;
    if (isStreamOrdered())
        endProfiling();
}

bool Work::isStreamOrdered() const {
    return std::all_of(operations_.begin(), operations_.end(),
                       [](const auto &operation) { return operation->isStreamOrdered(); });
}

std::optional<c10::Device> Work::streamOrderedCard() const {
    if (operations_.empty() || !isStreamOrdered())
        return std::nullopt;
    return operations_.back()->accelerator()->card();
}

void Work::endProfiling() {
    std::unique_lock lock(mutex_);
    std::function<void()> end = std::exchange(recordFunctionEndCallback_, nullptr);
    lock.unlock();
    if (end)
        end();
}

bool Work::finishWithin(int64_t timeoutMs) {
    using std::chrono::steady_clock;
    auto deadline = steady_clock::now() + std::chrono::milliseconds(timeoutMs);
    for (const auto &operation : operations_) {
        auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline - steady_clock::now());
        if (!operation->finishWithin(timeoutMs > 0 ? std::max<int64_t>(left.count(), 0)
                                                   : timeoutMs))
            return false;
    }
    Completions::instance().makeDueCopyBacks();
    endProfiling();
    return true;
}

bool Work::wait(std::chrono::milliseconds timeout) {
    if (timeout > kNoTimeout && !finishWithin(timeout.count()))
        C10_THROW_ERROR(DistBackendError, c10::str("Ferry timeout error: the call has not finished "
                                                   "after a wait of ",
                                                   timeout.count(), " ms"));
    bool released = true;
    for (const auto &operation : operations_)
        released &= operation->join();
    Completions::instance().makeDueCopyBacks();
    endProfiling();
    std::unique_lock lock(mutex_);
    bool hasFuture = future_ && !isStreamOrdered();
    lock.unlock();
    if (hasFuture && poll())
        future_->wait(); // a completion thread may still be completing the future
    else if (hasFuture)
        released = false;
    if (released && isTracked_)
        Completions::instance().remove(workId_);
    if (c10d::allow_inflight_collective_as_graph_input())
        c10d::unregister_work(self());
    for (const auto &operation : operations_)
        operation->raiseFailure();
    return true;
}

bool Work::isCompleted() {
    if (!finishWithin(0))
        return false;
    // Raise a failure here, or a program that only polls would take it for a result.
    for (const auto &operation : operations_)
        operation->raiseFailure();
    return true;
}

std::exception_ptr Work::exception() const {
    for (const auto &operation : operations_)
        if (std::exception_ptr failure = operation->failure())
            return failure;
    return nullptr;
}

int Work::sourceRank() const {
    TORCH_CHECK(operations_.size() == 1 && operations_[0]->source() >= 0,
                "Ferry: only a receive that has finished has a source rank");
    return operations_[0]->source();
}

// A future makes its users wait for the stream that it was completed in, so this picks that stream.
void Work::completeFuture(c10::ivalue::Future &future) {
    try {
        std::optional<RelaxedCapture> relaxed;
        c10::OptionalStreamGuard guard;
        for (const Accelerator *current = nullptr; const auto &operation : operations_) {
            if (Accelerator *next = operation->accelerator(); next && next != current) {
                current = next;
                relaxed.emplace(next->card());
                guard.reset_stream(isStreamOrdered() ? next->futureStream(workId_)
                                                     : next->copyStream());
            }
            operation->join();
            operation->raiseFailure();
        }
        completeOn(future, outputs_, streamOrderedCard());
    } catch (...) {
        future.setErrorIfNeeded(std::current_exception());
    }
}

c10::intrusive_ptr<c10::ivalue::Future> Work::getFuture() {
    std::vector<c10::Device> devices;
    for (const at::Tensor &output : outputs_)
        if (!output.is_cpu())
            devices.push_back(output.device());
    if (std::optional<c10::Device> card = streamOrderedCard())
        devices.push_back(*card);
    std::unique_lock lock(mutex_);
    if (future_)
        return future_;
    future_ = c10::make_intrusive<c10::ivalue::Future>(c10::ListType::ofTensors(), devices);
    futureIsPending_ = !isStreamOrdered();
    lock.unlock();
    if (isStreamOrdered()) {
        Completions::instance().makeDueCopyBacks();
        completeFuture(*future_);
    } else {
        Completions::instance().expectFuture(1);
        // Wait here if no completion thread may finish the work, as the caller might next block on
        // the future.
        if (Completions::instance().hasStopped() ||
            std::any_of(operations_.begin(), operations_.end(), [](const auto &operation) {
                return operation->copiesBackOnProgramThread();
            }))
            withoutGil([&] { finishWithin(FERRY_FOREVER); });
        poll();
    }
    return future_;
}

bool Work::poll() {
    if (!finishWithin(0))
        return false;
    std::unique_lock lock(mutex_);
    bool mine = std::exchange(futureIsPending_, false);
    lock.unlock();
    if (mine) {
        Completions::instance().expectFuture(-1);
        bool before = std::exchange(runningCallbacks, true);
        auto restore = c10::make_scope_exit([&] { runningCallbacks = before; });
        completeFuture(*future_);
    }
    return true;
}

bool Work::inCallback() {
    return runningCallbacks;
}

} // namespace ferry

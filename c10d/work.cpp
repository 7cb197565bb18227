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
thread_local std::optional<Work::FutureInfo> latestFuture;

bool isProfiled(const Label &label) {
    return label.name && at::hasCallbacks();
}

template <typename Action> void runCallbacks(Action &&action) {
    bool before = std::exchange(runningCallbacks, true);
    auto restore = c10::make_scope_exit([&] { runningCallbacks = before; });
    action();
}

} // namespace

Work::Work(const CallInfo &info, const std::string &backendName, const Label &label,
           Operations operations, std::vector<at::Tensor> outputs, std::shared_ptr<Report> report)
    : c10d::Work(info.rank, label.type,
                 isProfiled(label) ? (backendName + ":" + label.name).c_str() : nullptr,
                 isProfiled(label) ? std::optional(label.inputs.vec()) : std::nullopt),
      info_(info), operations_(std::move(operations)), outputs_(std::move(outputs)),
      report_(std::move(report)) {}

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
    if (std::shared_ptr<Report> report = this->report(); report && !report->isMade())
        runCallbacks([&] { report->make(outcome()); });
    return true;
}

c10d::WorkResult Work::outcome() const {
    for (const auto &operation : operations_)
        if (operation->failure())
            return operation->hasTimedOut() ? c10d::WorkResult::TIMEOUT
                                            : c10d::WorkResult::COMM_ERROR;
    return c10d::WorkResult::SUCCESS;
}

std::shared_ptr<Report> Work::report() const {
    if (report_)
        return report_;
    std::lock_guard lock(mutex_);
    return lateReport_;
}

std::optional<Report::Clock::time_point> Work::start() const {
    return report_ && report_->isTimed() ? std::optional(report_->start()) : std::nullopt;
}

void Work::noteEnd() {
    if (report_)
        report_->noteEnd();
}

// A stream-ordered call may go on after its wait. Its report is then left to a work without
// outputs, so that the program can reuse their memory.
void Work::stopTracking() {
    bool wasTracked = isTracked_.exchange(false);
    if (std::shared_ptr<Report> report = this->report(); report && !report->isMade())
        Completions::instance().replace(
            c10::make_intrusive<Work>(info_, "", Label{opType_, nullptr, {}}, operations_,
                                      std::vector<at::Tensor>(), report));
    else if (wasTracked)
        Completions::instance().remove(workId());
}

bool Work::wait(std::chrono::milliseconds timeout) {
    if (timeout > kNoTimeout && !finishWithin(timeout.count()))
        C10_THROW_ERROR(DistBackendError, c10::str("Ferry timeout error: the call has not finished "
                                                   "after a wait of ",
                                                   timeout.count(), " ms"));
    bool released = true;
    for (const auto &operation : operations_)
        released &= operation->join();
    if (isStreamOrdered() || !finishWithin(0)) {
        Completions::instance().makeDueCopyBacks();
        endProfiling();
    }
    std::unique_lock lock(mutex_);
    bool hasFuture = future_ && !isStreamOrdered();
    lock.unlock();
    // A callback must not run those of a later future, which may wait for it to return.
    if (hasFuture && !Place::isInCallback() && poll())
        future_->wait(); // a completion thread may still be completing the future
    else if (hasFuture)
        released = false;
    if (released)
        stopTracking();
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
                guard.reset_stream(isStreamOrdered() ? next->futureStream(workId())
                                                     : next->copyStream());
            }
            operation->join();
            operation->raiseFailure();
        }
        if (outputLists_ > 1)
            future.markCompleted(inLists(outputs_, outputLists_));
        else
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
    latestFuture = {workId(), !info_.hasMessage};
    if (future_)
        return future_;
    c10::TypePtr type = c10::ListType::ofTensors();
    future_ = c10::make_intrusive<c10::ivalue::Future>(
        outputLists_ > 1 ? c10::ListType::create(type) : type, devices);
    futureIsPending_ = !isStreamOrdered();
    lock.unlock();
    if (isStreamOrdered()) {
        Completions::instance().makeDueCopyBacks();
        completeFuture(*future_);
    } else {
        Completions::instance().expectFuture(1);
        // A program can wait for a future in ways that nothing shows.
        for (const auto &operation : operations_)
            operation->expect();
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

c10::intrusive_ptr<c10::ivalue::Future> Work::getFutureResult() {
    latestFuture = {workId(), false};
    bool hasFinished = std::all_of(operations_.begin(), operations_.end(),
                                   [](const auto &operation) { return operation->isFinished(); });
    if (hasFinished)
        return resultFuture(outcome());
    std::unique_lock lock(mutex_);
    if (!report_ && !lateReport_)
        lateReport_ = std::make_shared<Report>(workId(), opType_, 0, Report::Listeners());
    lock.unlock();
    // A completion thread may have dropped the work since it was found unfinished.
    if (!finishWithin(0) && !isTracked_)
        stopTracking();
    return report()->future();
}

float Work::getDuration() const {
    TORCH_CHECK(start(), "Ferry: a call has a duration only if its group's "
                         "_enable_collectives_timing() came before it");
    c10::intrusive_ptr<Work> work = const_cast<Work *>(this)->self();
    work->finishWithin(FERRY_FOREVER);
    for (const auto &operation : operations_)
        operation->raiseFailure();
    return report_->duration().count();
}

void Work::abort() {
    for (const auto &operation : operations_)
        operation->communicator().abort();
}

bool Work::poll() {
    if (!finishWithin(0))
        return false;
    std::unique_lock lock(mutex_);
    bool mine = std::exchange(futureIsPending_, false);
    lock.unlock();
    if (mine) {
        Completions::instance().expectFuture(-1);
        runCallbacks([&] { completeFuture(*future_); });
    }
    return true;
}

bool Work::inCallback() {
    return runningCallbacks;
}

std::optional<Work::FutureInfo> Work::takeFutureInfo() {
    return std::exchange(latestFuture, std::nullopt);
}

} // namespace ferry

#include "report.hpp"

#include "errors.hpp"
#include "flight_recorder.hpp"
#include "futures.hpp"

namespace ferry {

Report::Report(uint64_t workId, c10d::OpType type, uint64_t sequence, Listeners listeners)
    : workId_(workId), sequence_(sequence), type_(type), listeners_(std::move(listeners)),
      start_(isTimed() ? Clock::now() : Clock::time_point()) {
    if (listeners_.hook)
        listeners_.hook->announce(workId, !c10d::isP2POp(type));
}

Report::~Report() {
    if (!isMade_)
        reasonIfThrown([&] { make(c10d::WorkResult::COMM_ERROR); });
}

void Report::noteEnd() {
    Clock::time_point unset;
    if (isTimed())
        end_.compare_exchange_strong(unset, Clock::now());
}

void Report::make(c10d::WorkResult result) {
    noteEnd();
    std::unique_lock lock(mutex_);
    if (isMade_.exchange(true))
        return;
    result_ = result;
    c10::intrusive_ptr<c10::ivalue::Future> future = future_;
    lock.unlock();
    bool succeeded = result == c10d::WorkResult::SUCCESS;
    if (listeners_.record && succeeded)
        FlightRecorder::instance().complete(
            *listeners_.record, isTimed() ? std::optional(duration().count()) : std::nullopt);
    if (future)
        future->markCompleted(static_cast<int64_t>(result));
    if (listeners_.hook)
        listeners_.hook->end(workId_, succeeded ? infoForHook() : nullptr);
}

// Which clock the hook's times are on depends on torch's version.
CompletionHook::Info Report::infoForHook() const {
    auto end = decltype(c10d::WorkInfo::timeFinished)::clock::now() - (Clock::now() - end_.load());
    return std::make_shared<c10d::WorkInfo>(type_, sequence_, end - (end_.load() - start()), end,
                                            duration());
}

c10::intrusive_ptr<c10::ivalue::Future> Report::future() {
    std::lock_guard lock(mutex_);
    if (!future_)
        future_ = resultFuture(isMade_ ? std::optional(result_) : std::nullopt);
    return future_;
}

} // namespace ferry

// Tells those who have asked how a call has ended: the completion hook, the flight recorder and the
// result's future. It holds no tensor, so it may outlive its Work.
#pragma once

#include "hooks.hpp"

#include <ATen/core/ivalue.h>

namespace ferry {

class Report {
public:
    using Clock = std::chrono::steady_clock;

    struct Listeners {
        std::shared_ptr<CompletionHook> hook;
        std::optional<uint64_t> record; // the call's entry in the flight recorder
        bool isTimed = false;
    };

    // A report that is never made counts as that of a failure.
    Report(uint64_t workId, c10d::OpType type, uint64_t sequence, Listeners listeners);
    ~Report();
    Report(const Report &) = delete;
    Report &operator=(const Report &) = delete;

    bool isTimed() const { return listeners_.isTimed; }
    Clock::time_point start() const { return start_; }
    // The call starts when the report is created, and ends when it is made, unless these say
    // otherwise.
    void noteStart(Clock::time_point start) { start_ = start; }
    void noteEnd();
    std::chrono::duration<float, std::milli> duration() const { return end_.load() - start(); }

    // Only the first call has an effect.
    void make(c10d::WorkResult result);
    bool isMade() const { return isMade_; }
    c10::intrusive_ptr<c10::ivalue::Future> future();

private:
    CompletionHook::Info infoForHook() const;

    const uint64_t workId_, sequence_;
    const c10d::OpType type_;
    const Listeners listeners_;
    std::atomic<Clock::time_point> start_, end_;
    std::atomic<bool> isMade_ = false;

    std::mutex mutex_;
    c10d::WorkResult result_ = c10d::WorkResult::UNKNOWN;
    c10::intrusive_ptr<c10::ivalue::Future> future_;
};

} // namespace ferry

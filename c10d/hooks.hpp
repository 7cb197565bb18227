// The functions that a program registers with a back end.
#pragma once

#include <torch/csrc/distributed/c10d/Work.hpp>

#include <condition_variable>
#include <functional>
#include <map>
#include <thread>

namespace ferry {

// Runs the completion hook for one call at a time, and for collectives in the order of their issue.
class CompletionHook {
public:
    using Info = std::shared_ptr<c10d::WorkInfo>;

    explicit CompletionHook(std::function<void(Info)> hook) : hook_(std::move(hook)) {}

    // Each call is announced when it is issued, and ends once. The hook does not hear of one that
    // ends without `info`.
    void announce(uint64_t workId, bool isCollective);
    void end(uint64_t workId, Info info);
    // Waits for the hook to have run for those calls, which must have finished.
    void waitForCallsUpTo(uint64_t workId, std::chrono::milliseconds timeout);

private:
    struct Call {
        bool isCollective, hasEnded;
        Info info;
    };

    std::map<uint64_t, Call>::iterator nextDue();

    const std::function<void(Info)> hook_;
    std::mutex mutex_;
    std::condition_variable changed_;
    std::map<uint64_t, Call> calls_;
    std::thread::id runner_; // the thread that is running the hook, if any
};

class AbortHooks {
public:
    void add(int64_t id, std::function<void()> hook);
    void remove(int64_t id);
    void run();

private:
    std::mutex mutex_;
    // Shared, since copying a hook that is written in Python would need the GIL.
    std::map<int64_t, std::shared_ptr<std::function<void()>>> hooks_;
};

} // namespace ferry

#include "hooks.hpp"

#include "errors.hpp"

#include <cstdio>

namespace ferry {

void CompletionHook::announce(uint64_t workId, bool isCollective) {
    std::lock_guard lock(mutex_);
    calls_.emplace(workId, Call{isCollective, false, nullptr});
}

std::map<uint64_t, CompletionHook::Call>::iterator CompletionHook::nextDue() {
    bool followsCollective = false;
    return std::find_if(calls_.begin(), calls_.end(), [&](const auto &entry) {
        const Call &call = entry.second;
        bool isHeldUp = call.isCollective && std::exchange(followsCollective, true);
        return call.hasEnded && !isHeldUp;
    });
}

void CompletionHook::end(uint64_t workId, Info info) {
    std::unique_lock lock(mutex_);
    calls_.at(workId).hasEnded = true;
    calls_.at(workId).info = std::move(info);
    if (runner_ != std::thread::id())
        return;
    runner_ = std::this_thread::get_id();
    for (auto due = nextDue(); due != calls_.end(); due = nextDue()) {
        lock.unlock();
        if (const char *error =
                reasonIfThrown([&] { due->second.info ? hook_(due->second.info) : void(); }))
            std::fprintf(stderr, "ferry: the completion hook failed: %s\n", error);
        lock.lock();
        calls_.erase(due);
    }
    runner_ = {};
    changed_.notify_all();
}

void CompletionHook::waitForCallsUpTo(uint64_t workId, std::chrono::milliseconds timeout) {
    std::unique_lock lock(mutex_);
    bool hasRun = changed_.wait_for(lock, timeout, [&] {
        return calls_.empty() || calls_.begin()->first > workId ||
               runner_ == std::this_thread::get_id();
    });
    if (!hasRun)
        throwError(FERRY_TIMEOUT,
                   c10::str("the completion hook has not returned in ", timeout.count(), " ms"));
}

void AbortHooks::add(int64_t id, std::function<void()> hook) {
    auto added = std::make_shared<std::function<void()>>(std::move(hook));
    std::lock_guard lock(mutex_);
    hooks_[id].swap(added);
}

// The hook is destroyed after the lock is released, as that can take the GIL.
void AbortHooks::remove(int64_t id) {
    std::unique_lock lock(mutex_);
    auto removed = hooks_.extract(id);
    lock.unlock();
}

void AbortHooks::run() {
    std::unique_lock lock(mutex_);
    auto hooks = hooks_;
    lock.unlock();
    for (const auto &[id, hook] : hooks)
        if (const char *error = reasonIfThrown(*hook))
            std::fprintf(stderr, "ferry: an abort hook failed: %s\n", error);
}

} // namespace ferry

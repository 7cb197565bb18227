#include "backlog.hpp"

#include "background.hpp"
#include "completions.hpp"
#include "interrupts.hpp"

#include <pthread.h>

namespace ferry {
namespace {

constexpr std::chrono::milliseconds kWaitSlice(20);

thread_local std::shared_ptr<Backlog> threadsBacklog;

int64_t msSince(std::chrono::steady_clock::time_point start) {
    auto elapsed = std::chrono::steady_clock::now() - start;
    return std::chrono::duration_cast<std::chrono::milliseconds>(elapsed).count();
}

// A forked child has none of the threads that would empty its parent's backlog.
const std::shared_ptr<Backlog> &ownBacklog() {
    static std::once_flag once;
    std::call_once(once, [] {
        pthread_atfork(nullptr, nullptr, [] { new auto(std::move(threadsBacklog)); });
    });
    if (!threadsBacklog)
        threadsBacklog = std::make_shared<Backlog>();
    return threadsBacklog;
}

} // namespace

uint64_t Backlog::add(Entry entry) {
    std::lock_guard lock(mutex_);
    entries_.emplace(end_, std::move(entry));
    return end_++;
}

void Backlog::remove(uint64_t number) {
    std::unique_lock lock(mutex_);
    entries_.erase(number);
    changed_.notify_all();
    lock.unlock();
    runCalls();
}

std::optional<std::pair<uint64_t, uint64_t>> Backlog::firstBefore(uint64_t number) {
    std::lock_guard lock(mutex_);
    if (entries_.empty() || entries_.begin()->first >= number)
        return std::nullopt;
    return std::pair(entries_.begin()->first, entries_.begin()->second.workId);
}

bool Backlog::losesSoon(uint64_t number) {
    std::unique_lock lock(mutex_);
    return changed_.wait_for(lock, kWaitSlice, [&] { return !entries_.contains(number); });
}

// A call stays in the backlog while it runs, which keeps other threads from starting the next.
void Backlog::runCalls() {
    std::unique_lock lock(mutex_);
    while (!entries_.empty() && entries_.begin()->second.call) {
        uint64_t number = entries_.begin()->first;
        bool blocks = entries_.begin()->second.blocks;
        std::function<void()> call = std::exchange(entries_.begin()->second.call, nullptr);
        lock.unlock();
        if (blocks && !reasonIfThrown([&] {
                runInBackground("ferry-call", [self = shared_from_this(), number, call] {
                    call();
                    self->remove(number);
                });
            }))
            return;
        call();
        call = nullptr; // without the lock, as freeing a tensor can take the GIL
        lock.lock();
        entries_.erase(number);
        changed_.notify_all();
    }
}

Place Place::forCallback(uint64_t workId) {
    return {ownBacklog(), ownBacklog()->add({workId, nullptr, false})};
}

Place Place::forCall(std::function<void()> call, bool blocks) {
    Place place(ownBacklog(), ownBacklog()->add({0, std::move(call), blocks}));
    place.backlog_->runCalls();
    return place;
}

std::optional<Place> Place::here() {
    if (current_)
        return *current_;
    if (!threadsBacklog)
        return std::nullopt;
    std::lock_guard lock(threadsBacklog->mutex_);
    if (threadsBacklog->entries_.empty())
        return std::nullopt;
    return Place(threadsBacklog, threadsBacklog->end_);
}

void Place::enter() {
    outer_ = std::exchange(current_, this);
}

void Place::leave() {
    if (current_ == this)
        current_ = outer_;
    backlog_->remove(number_);
}

bool Place::isLost() const {
    std::lock_guard lock(backlog_->mutex_);
    return number_ < backlog_->end_ && !backlog_->entries_.contains(number_);
}

bool Place::isReachedWithin(int64_t limitMs, int64_t timeoutMs, Communicator &communicator) const {
    // A callback that waits for a call behind it would wait for itself, so it gives up its place.
    if (followsCallback())
        backlog_->remove(current_->number_);
    auto start = std::chrono::steady_clock::now();
    auto leftMs = [&] {
        return limitMs < 0 ? FERRY_FOREVER : std::max<int64_t>(limitMs - msSince(start), 0);
    };
    while (auto first = backlog_->firstBefore(number_)) {
        auto [number, workId] = *first;
        Completions::instance().noteBlocked();
        if (!Completions::instance().finishWithin(workId, leftMs()))
            return false;
        for (auto since = std::chrono::steady_clock::now(); !backlog_->losesSoon(number);) {
            if (leftMs() == 0)
                return false;
            // A call has libferry's own timeout, and so only a callback needs one here.
            bool isStuck = workId && timeoutMs > 0 && msSince(since) > timeoutMs;
            if (!isStuck && !(workId && isInterrupted(nullptr)))
                continue;
            communicator.abort();
            backlog_->remove(number);
            throwError(isStuck ? FERRY_TIMEOUT : FERRY_INTERRUPTED,
                       c10::str("a collective waited ", msSince(since),
                                " ms for a callback on an earlier collective's future to return"));
        }
    }
    return true;
}

} // namespace ferry

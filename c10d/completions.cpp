#include "completions.hpp"

#include <pthread.h>
#include <thread>

namespace ferry {
namespace {

// How long the tensors of a Work that nobody waits for may outlive its end.
constexpr std::chrono::milliseconds kReapInterval(10);

// A callback that takes longer is taken to be blocked.
constexpr std::chrono::milliseconds kCallbackPatience(250);

Completions *processCompletions = nullptr;
thread_local bool onOwnThread = false;

} // namespace

// Never destroyed: libferry may still be using its tensors at exit. A forked child starts afresh.
Completions &Completions::instance() {
    static std::once_flag once;
    std::call_once(once, [] {
        auto renew = [] { processCompletions = new Completions; };
        renew();
        pthread_atfork(nullptr, nullptr, renew);
    });
    return *processCompletions;
}

uint64_t Completions::add(c10::intrusive_ptr<Work> work) {
    std::lock_guard lock(mutex_);
    pending_.emplace(++lastTicket_, std::move(work));
    while (threads_ < 2 && !stopping_)
        startThread();
    if (idle_)
        changed_.notify_all();
    return lastTicket_;
}

void Completions::remove(uint64_t ticket) {
    std::unique_lock lock(mutex_);
    auto removed = pending_.extract(ticket);
    lock.unlock();
}

bool Completions::isOwnThread() {
    return onOwnThread;
}

void Completions::noteFinish(void *operation) {
    Completions *self = &instance();
    self->copyBacks.noteFinish(operation);
    std::atomic_thread_fence(std::memory_order_seq_cst); // against getFuture's count and look
    if (self->futures_ == 0)
        return;
    std::lock_guard lock(self->mutex_);
    self->finishNoted_ = true;
    self->changed_.notify_one();
}

void Completions::startThread() {
    std::thread([this] { run(); }).detach();
    threads_++;
}

void Completions::sweep(std::unique_lock<std::mutex> &lock) {
    for (auto next = pending_.begin(); next != pending_.end() && !stopping_;) {
        uint64_t ticket = next->first;
        c10::intrusive_ptr<Work> work = next->second;
        lastPoll_ = std::chrono::steady_clock::now();
        lock.unlock();
        // A device that has failed would throw again each time.
        bool ended = true;
        reasonIfThrown([&] { ended = work->poll(); });
        if (ended)
            remove(ticket);
        work.reset();
        lock.lock();
        next = pending_.upper_bound(ticket);
    }
}

void Completions::run() {
    pthread_setname_np(pthread_self(), "ferry-futures");
    onOwnThread = true;
    std::unique_lock lock(mutex_);
    while (!stopping_) {
        changed_.wait_for(lock, kReapInterval,
                          [&] { return (finishNoted_ && !sweeping_) || stopping_; });
        if (!sweeping_ || std::chrono::steady_clock::now() - lastPoll_ > kCallbackPatience) {
            finishNoted_ = false;
            if (++sweeping_ == threads_ && !stopping_)
                reasonIfThrown([&] { startThread(); });
            sweep(lock);
            sweeping_--;
        }
        idle_++;
        changed_.wait(lock, [&] { return !pending_.empty() || stopping_; });
        idle_--;
    }
    changed_.notify_all();
}

void Completions::stop() {
    std::unique_lock lock(mutex_);
    stopping_ = true;
    changed_.notify_all();
    changed_.wait_for(lock, 8 * kCallbackPatience, [&] { return !sweeping_; });
}

} // namespace ferry

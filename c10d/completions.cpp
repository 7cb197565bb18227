#include "completions.hpp"

#include <pthread.h>
#include <thread>

namespace ferry {
namespace {

// How long the tensors of a Work that nobody waits for may outlive its end.
constexpr std::chrono::milliseconds kReapInterval(10);

// A future's callback that runs longer than this is assumed to be blocked.
constexpr std::chrono::milliseconds kCallbackTimeLimit(250);

Completions *processCompletions = nullptr;
thread_local bool onOwnThread = false;

} // namespace

// The instance is never destroyed, as libferry may still be using its tensors at exit. A forked
// child gets a new one.
Completions &Completions::instance() {
    static std::once_flag once;
    std::call_once(once, [] {
        auto renew = [] { processCompletions = new Completions; };
        renew();
        pthread_atfork(nullptr, nullptr, renew);
    });
    return *processCompletions;
}

void Completions::add(c10::intrusive_ptr<Work> work, size_t calls, const Operations &earlier,
                      bool needsCopyBack) {
    uint64_t workId = work->workId();
    std::lock_guard lock(mutex_);
    while (threads_ < 2 && !stopping_)
        startThread();
    size_t awaited = calls;
    for (const auto &operation : earlier)
        if (auto found = pending_.find(operation->workId());
            found != pending_.end() && found->second.awaited) {
            found->second.followers.push_back(workId);
            awaited++;
        }
    pending_.emplace(workId, Entry{std::move(work), awaited, needsCopyBack, {}});
    if (!awaited)
        ready_.insert(workId);
    if (idle_)
        changed_.notify_all();
}

// The work is destroyed after the lock is released, because freeing a tensor can take the GIL.
void Completions::remove(uint64_t workId) {
    std::unique_lock lock(mutex_);
    auto removed = pending_.extract(workId);
    ready_.erase(workId);
    dueCopyBacks_.erase(workId);
    if (removed)
        countDown(std::move(removed.mapped().followers));
    lock.unlock();
}

void Completions::replace(c10::intrusive_ptr<Work> work) {
    std::unique_lock lock(mutex_);
    auto found = pending_.find(work->workId());
    bool isTracked = found != pending_.end();
    if (isTracked)
        found->second.work.swap(work);
    lock.unlock();
    if (!isTracked)
        add(std::move(work), 0, {}, false);
}

void Completions::markReady(uint64_t workId) {
    std::lock_guard lock(mutex_);
    if (auto found = pending_.find(workId); found != pending_.end() && found->second.awaited) {
        found->second.awaited = 1;
        countDown({workId});
    }
}

c10::intrusive_ptr<Work> Completions::find(uint64_t workId) {
    std::lock_guard lock(mutex_);
    auto found = pending_.find(workId);
    return found == pending_.end() ? nullptr : found->second.work;
}

bool Completions::finishWithin(uint64_t workId, int64_t timeoutMs) {
    c10::intrusive_ptr<Work> work = find(workId);
    if (work && !work->finishWithin(timeoutMs))
        return false;
    if (work && stopping_)
        work->poll(); // no completion thread will run its callbacks
    return true;
}

std::vector<c10::intrusive_ptr<Work>> Completions::works() {
    std::vector<c10::intrusive_ptr<Work>> works;
    std::lock_guard lock(mutex_);
    for (const auto &[workId, entry] : pending_)
        works.push_back(entry.work);
    return works;
}

void Completions::noteBlocked() {
    std::lock_guard lock(mutex_);
    if (onOwnThread)
        lastPoll_ = {};
}

// Lowers `awaited` for each of these works, and for the followers of any that becomes ready. The
// caller holds the lock.
void Completions::countDown(std::vector<uint64_t> workIds) {
    for (size_t next = 0; next < workIds.size(); next++) {
        auto found = pending_.find(workIds[next]);
        if (found == pending_.end() || !found->second.awaited || --found->second.awaited)
            continue;
        found->second.work->noteEnd();
        ready_.insert(found->first);
        if (found->second.needsCopyBack) {
            dueCopyBacks_.insert(found->first);
            hasDueCopyBacks_ = true;
        }
        for (uint64_t follower : std::exchange(found->second.followers, {}))
            workIds.push_back(follower);
        if (futures_ && !std::exchange(finishNoted_, true))
            changed_.notify_one();
    }
}

// A copy-back stays due while another thread makes it, so that this thread waits for that one.
void Completions::makeDueCopyBacks() {
    if (!hasDueCopyBacks_)
        return;
    std::unique_lock lock(mutex_);
    for (auto next = dueCopyBacks_.begin(); next != dueCopyBacks_.end();) {
        uint64_t workId = *next;
        std::shared_ptr<Operation> operation = pending_.at(workId).work->operations()[0];
        lock.unlock();
        bool isMade = true; // a failure counts too: the operation's own wait raises it again
        reasonIfThrown(
            [&] { isMade = operation->isStreamOrdered() || operation->finishWithin(0); });
        operation.reset();
        lock.lock();
        if (isMade)
            dueCopyBacks_.erase(workId);
        next = dueCopyBacks_.upper_bound(workId);
    }
    hasDueCopyBacks_ = !dueCopyBacks_.empty();
}

bool Completions::isOwnThread() {
    return onOwnThread;
}

void Completions::noteFinish(void *workId) {
    std::lock_guard lock(instance().mutex_);
    instance().countDown({reinterpret_cast<uintptr_t>(workId)});
}

void Completions::startThread() {
    std::thread([this] { run(); }).detach();
    threads_++;
}

void Completions::sweep(std::unique_lock<std::mutex> &lock) {
    for (auto next = ready_.begin(); next != ready_.end() && !stopping_;) {
        uint64_t workId = *next;
        c10::intrusive_ptr<Work> work = pending_.at(workId).work;
        lastPoll_ = std::chrono::steady_clock::now();
        lock.unlock();
        // A work whose poll throws counts as ended, as a failed device would throw every time.
        bool ended = true;
        reasonIfThrown([&] { ended = work->poll(); });
        if (ended)
            remove(workId);
        work.reset();
        lock.lock();
        next = ready_.upper_bound(workId);
    }
}

// libferry's search for deadlocks knows by the first name that the thread is idle.
void Completions::run() {
    pthread_setname_np(pthread_self(), "ferry-futures");
    onOwnThread = true;
    std::unique_lock lock(mutex_);
    while (!stopping_) {
        changed_.wait_for(lock, kReapInterval,
                          [&] { return (finishNoted_ && !sweeping_) || stopping_; });
        if (!sweeping_ || std::chrono::steady_clock::now() - lastPoll_ > kCallbackTimeLimit) {
            finishNoted_ = false;
            if (++sweeping_ == threads_ && !stopping_)
                reasonIfThrown([&] { startThread(); });
            if (!ready_.empty()) {
                pthread_setname_np(pthread_self(), "ferry-callback");
                sweep(lock);
                pthread_setname_np(pthread_self(), "ferry-futures");
            }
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
    changed_.wait_for(lock, 8 * kCallbackTimeLimit, [&] { return !sweeping_; });
}

} // namespace ferry

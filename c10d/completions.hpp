// Tracks unfinished work, whether or not the program keeps it. The completion threads free its
// tensors and complete its futures. One thread runs at a time, and another stands by in case a
// callback blocks, as one does that waits for a second future.
#pragma once

#include "work.hpp"

#include <condition_variable>
#include <set>
#include <unordered_map>

namespace ferry {

class Completions {
public:
    static Completions &instance();

    // Call this before issuing the work's calls. The work is polled only once it is ready: libferry
    // has finished that many calls, and all of `earlier` are ready.
    void add(c10::intrusive_ptr<Work> work, size_t calls, const Operations &earlier,
             bool needsCopyBack);
    void remove(uint64_t workId);
    // Tracks `work` in place of the one with its id. If there is none, it is ready at once.
    void replace(c10::intrusive_ptr<Work> work);
    // For a work whose end libferry will not report.
    void markReady(uint64_t workId);
    // Returns null for a work that is not tracked.
    c10::intrusive_ptr<Work> find(uint64_t workId);
    // Waits like Work::finishWithin. A work that is not tracked counts as finished.
    bool finishWithin(uint64_t workId, int64_t timeoutMs);
    std::vector<c10::intrusive_ptr<Work>> works();
    // Lets another thread take over at once, if this one is a completion thread.
    void noteBlocked();
    // In host order, libferry leaves a strided tensor's result in its contiguous copy. The program
    // may infer from the end of any later call that the result is there, so every such end calls
    // this first.
    void makeDueCopyBacks();
    // Counts the incomplete futures. While there are any, a ready work wakes a thread at once.
    void expectFuture(int change) { futures_ += change; }
    // The on_finish callback. It takes `mutex_`, so no thread may hold that while it is in
    // libferry.
    static void noteFinish(void *workId);
    static bool isOwnThread();
    // Stops the threads before Python shuts down, as freeing a tensor or a callback can take the
    // GIL.
    void stop();
    bool hasStopped() const { return stopping_; }

private:
    struct Entry {
        c10::intrusive_ptr<Work> work;
        size_t awaited; // unfinished calls, plus earlier works that are not ready
        bool needsCopyBack;
        std::vector<uint64_t> followers; // the works that count this one in `awaited`
    };

    void countDown(std::vector<uint64_t> workIds);
    void startThread();
    void run();
    void sweep(std::unique_lock<std::mutex> &lock);

    std::mutex mutex_;
    std::condition_variable changed_;
    std::unordered_map<uint64_t, Entry> pending_;
    std::set<uint64_t> ready_, dueCopyBacks_;
    std::atomic<bool> hasDueCopyBacks_ = false; // lets most calls skip the lock
    std::atomic<int> futures_ = 0;
    bool finishNoted_ = false;
    std::atomic<bool> stopping_ = false;
    int threads_ = 0, idle_ = 0, sweeping_ = 0;
    std::chrono::steady_clock::time_point lastPoll_;
};

} // namespace ferry

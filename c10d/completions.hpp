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
    // In host order, libferry leaves a strided tensor's result in its contiguous copy. The program
    // may infer from the end of any later call that the result is there, so every such end calls
    // this first.
    void makeDueCopyBacks();
    // Counts futures that wait. Without any, the thread is in no hurry.
    void expectFuture(int change) { futures_ += change; }
    // For ferry_options.on_finish. No thread waits in libferry while it holds the lock taken here.
    static void noteFinish(void *workId);
    static bool isOwnThread();
    // Before Python shuts down, since freeing a tensor or running a callback can take the GIL.
    void stop();
    bool hasStopped() const { return stopping_; }

private:
    struct Entry {
        c10::intrusive_ptr<Work> work;
        size_t awaited; // calls and earlier works, until the work is ready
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
    std::atomic<bool> hasDueCopyBacks_ = false; // so that most calls need not take the lock
    std::atomic<int> futures_ = 0;
    bool finishNoted_ = false;
    std::atomic<bool> stopping_ = false;
    int threads_ = 0, idle_ = 0, sweeping_ = 0;
    std::chrono::steady_clock::time_point lastPoll_;
};

} // namespace ferry

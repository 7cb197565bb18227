// The shim's own threads. They keep unfinished work alive, whether or not the program does, and
// complete futures once their data has landed. One works at a time, and another stands by in case
// a callback blocks, as it does if it waits for a second future.
#pragma once

#include "copy_backs.hpp"
#include "work.hpp"

#include <condition_variable>
#include <map>

namespace ferry {

class Completions {
public:
    static Completions &instance();

    // Gives a ticket, which is never 0.
    uint64_t add(c10::intrusive_ptr<Work> work);
    void remove(uint64_t ticket);
    // Counts futures that wait. Without any, the thread is in no hurry.
    void expectFuture(int change) { futures_ += change; }
    // For ferry_options.on_finish.
    static void noteFinish(void *operation);
    static bool isOwnThread();
    // Before Python shuts down, since freeing a tensor or running a callback can take the GIL.
    void stop();
    bool hasStopped() const { return stopping_; }

    CopyBacks copyBacks;

private:
    void startThread();
    void run();
    void sweep(std::unique_lock<std::mutex> &lock);

    std::mutex mutex_;
    std::condition_variable changed_;
    std::map<uint64_t, c10::intrusive_ptr<Work>> pending_;
    uint64_t lastTicket_ = 0;
    std::atomic<int> futures_ = 0;
    bool finishNoted_ = false;
    std::atomic<bool> stopping_ = false;
    int threads_ = 0, idle_ = 0, sweeping_ = 0;
    std::chrono::steady_clock::time_point lastPoll_;
};

} // namespace ferry

// The shim's one thread. It keeps unfinished work alive, whether or not the program does, and
// completes futures once their data has landed.
#pragma once

#include "work.hpp"

#include <condition_variable>
#include <map>
#include <thread>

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
    static void noteFinish(void *completions);
    // Before Python shuts down, since freeing a tensor or running a callback can take the GIL.
    void stop();

private:
    void run();

    std::mutex mutex_;
    std::condition_variable changed_;
    std::map<uint64_t, c10::intrusive_ptr<Work>> pending_;
    uint64_t lastTicket_ = 0;
    std::atomic<int> futures_ = 0;
    bool finishNoted_ = false;
    bool idle_ = false;
    bool stopping_ = false;
    std::thread thread_;
};

} // namespace ferry

#include "background.hpp"

#include "errors.hpp"

#include <pthread.h>
#include <thread>

namespace ferry {
namespace {

constexpr std::chrono::seconds kTimeToEnd(3);

std::atomic<int> backgroundThreads = 0;

} // namespace

void runInBackground(const char *name, std::function<void()> action) {
    static std::once_flag once;
    std::call_once(once, [] { pthread_atfork(nullptr, nullptr, [] { backgroundThreads = 0; }); });
    std::thread thread([name, action = std::move(action)]() mutable {
        pthread_setname_np(pthread_self(), name);
        reasonIfThrown(action);
        action = nullptr;
        backgroundThreads--;
    });
    backgroundThreads++;
    thread.detach();
}

void waitForBackground() {
    auto deadline = std::chrono::steady_clock::now() + kTimeToEnd;
    while (backgroundThreads > 0 && std::chrono::steady_clock::now() < deadline)
        std::this_thread::sleep_for(std::chrono::milliseconds(1));
}

} // namespace ferry

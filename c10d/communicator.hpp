// A ferry_comm that a back end and its unfinished work share, and Ferry's errors as exceptions.
#pragma once

#include <c10/util/Exception.h>
#include <ferry.h>
#include <torch/csrc/distributed/c10d/Store.hpp>

#include <atomic>
#include <chrono>
#include <mutex>
#include <shared_mutex>
#include <string_view>
#include <vector>

namespace ferry {

[[noreturn]] void throwError(ferry_result result);

inline void check(ferry_result result) {
    if (result != FERRY_OK)
        throwError(result);
}

// No exception may cross libferry.
template <typename Action> const char *reasonIfThrown(Action &&action) noexcept {
    static thread_local std::string reason;
    try {
        action();
        return nullptr;
    } catch (const c10::Error &error) {
        reason = error.what_without_backtrace();
    } catch (const std::exception &error) {
        reason = error.what();
    } catch (...) {
        reason = "an unknown exception";
    }
    return reason.c_str();
}

bool settingIs(const char *name, std::string_view value);

class Communicator;

// Where a group stands in its job. All is empty for the whole job.
struct GroupInfo {
    std::string name;
    std::vector<int> globalRanks;
    std::shared_ptr<Communicator> parent;
};

class Communicator {
public:
    Communicator(c10d::Store &store, int rank, int size, std::chrono::milliseconds timeout,
                 const GroupInfo &groupInfo);
    ~Communicator();
    Communicator(const Communicator &) = delete;
    Communicator &operator=(const Communicator &) = delete;

    // Runs `call(comm)`, during which the communicator cannot be destroyed.
    template <typename Call> ferry_result use(Call &&call) {
        std::shared_lock lock(mutex_);
        TORCH_CHECK(comm_, "Ferry: this process group has been destroyed");
        return call(comm_);
    }

    // Like ferry::check, and notes that the program has now heard of a failure.
    void check(ferry_result result);
    void noteFailureWasRaised() { failureWasRaised_ = true; }
    int globalRank(int rank) const { return globalRanks_.empty() ? rank : globalRanks_.at(rank); }
    ferry_result error();
    // For a collective that libferry never got.
    void refuse(const char *reason);
    void abort();
    void destroy();

    // From now on libferry's exit handler closes communicators: it knows the exit status, and so
    // whether their calls in flight are worth waiting for.
    static void leaveAllToExit();

private:
    const std::vector<int> globalRanks_;
    std::shared_mutex mutex_;
    ferry_comm *comm_ = nullptr;
    std::atomic<bool> failureWasRaised_ = false;
};

} // namespace ferry

// Wraps a ferry_comm, which a back end shares with its unfinished work, and turns libferry's errors
// into exceptions.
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

// Runs `action`, and returns null or the text of what it threw. Functions that libferry or ctypes
// calls use this, as no exception may pass through C.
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

// Makes `count` calls to libferry as one group. Without a `request`, each is joined to its stream.
template <typename Issue>
ferry_result issueGroup(size_t count, ferry_request **request, Issue &&issue) {
    ferry_result result = ferry_group_start();
    if (result != FERRY_OK)
        return result;
    for (size_t call = 0; call < count && result == FERRY_OK; call++)
        result = issue(call);
    ferry_result ended = ferry_group_end(request);
    return ended != FERRY_OK ? ended : result;
}

bool settingIs(const char *name, std::string_view value);

class Communicator;

// A subgroup's name, ranks and parent. All are empty for the default group.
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

    // Throws like ferry::check, and records that the program has been told of the failure.
    void check(ferry_result result);
    void noteFailureWasRaised() { failureWasRaised_ = true; }
    int globalRank(int rank) const { return globalRanks_.empty() ? rank : globalRanks_.at(rank); }
    ferry_result error();
    // Counts a collective that never reached libferry, so that the next cannot take its place.
    void refuse(const char *reason);
    void abort();
    void destroy();

    // Leaves the closing of communicators to libferry's exit handler. That knows the exit status,
    // and so whether the calls in flight are worth waiting for.
    static void leaveAllToExit();
    // Whether the calling thread is the one that has called leaveAllToExit().
    static bool isExitingThread();

private:
    const std::vector<int> globalRanks_;
    std::shared_mutex mutex_;
    ferry_comm *comm_ = nullptr;
    std::atomic<bool> failureWasRaised_ = false;
};

} // namespace ferry

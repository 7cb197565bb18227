// Wraps a ferry_comm, which a back end shares with its unfinished work.
#pragma once

#include "errors.hpp"
#include "roll_call.hpp"

#include <atomic>
#include <chrono>
#include <functional>
#include <mutex>
#include <shared_mutex>
#include <string_view>
#include <unistd.h>
#include <vector>

namespace ferry {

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
using CommunicatorPtr = std::shared_ptr<Communicator>;

struct GroupInfo {
    int rank, size;
    std::chrono::milliseconds timeout;
    // These three are empty for the default group.
    std::string name;
    std::vector<int> globalRanks;
    std::weak_ptr<Communicator> parent;
    const char *interfaceVariable = nullptr;
};

class Communicator {
public:
    // Returns once all members have joined.
    static CommunicatorPtr create(StorePtr store, GroupInfo info);
    // Waits only for `patience`. Members that come later are joined in the background, and the
    // timeout runs from the communicator's first use. For `attempt`, see RollCall.
    static CommunicatorPtr createLazily(StorePtr store, GroupInfo info, int attempt,
                                        std::chrono::milliseconds patience);
    CommunicatorPtr shrink(const std::vector<int> &excluded, std::chrono::milliseconds timeout);

    explicit Communicator(GroupInfo info) : info_(std::move(info)), timeout_(info_.timeout) {}
    ~Communicator();
    Communicator(const Communicator &) = delete;
    Communicator &operator=(const Communicator &) = delete;

    // Runs `call(comm)`, during which the communicator cannot be destroyed.
    template <typename Call> ferry_result use(Call &&call) {
        if (isLate_)
            waitForMembers();
        std::shared_lock lock(mutex_);
        TORCH_CHECK(comm_, "Ferry: this process group has been destroyed");
        return call(comm_);
    }

    const GroupInfo &info() const { return info_; }
    int globalRank(int rank) const {
        return info_.globalRanks.empty() ? rank : info_.globalRanks.at(rank);
    }
    // Whether the communicator was made before some of its members came, and has not been used.
    bool isLate() const { return isLate_; }
    // Sets the timeout of a start-up that has yet to begin.
    void setStartUpTimeout(std::chrono::milliseconds timeout) { timeout_ = timeout; }

    // Throws like ferry::check, and records that the program has been told of the failure.
    void check(ferry_result result);
    void noteFailureWasRaised() { failureWasRaised_ = true; }
    // `action` runs when a call first finds that the communicator has failed, unless by an abort or
    // by Ctrl-C. Set it before any call.
    void onFailure(std::function<void()> action) { onFailure_ = std::move(action); }
    void noteResult(ferry_result result);
    // The first failure, whose text is then in ferry_last_error(), or FERRY_OK.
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
    ferry_config config() const;
    void start(uint64_t flags);
    bool parentHasFailed() const;
    bool advanceLateStart();
    void waitForMembers();
    void endLateStart();

    const GroupInfo info_;
    const pid_t process_ = getpid();
    std::atomic<std::chrono::milliseconds> timeout_;
    std::shared_mutex mutex_;
    ferry_comm *comm_ = nullptr;
    std::atomic<bool> failureWasRaised_ = false, failureWasNoted_ = false;
    std::function<void()> onFailure_;

    std::atomic<bool> isLate_ = false, wasAbortedEarly_ = false;
    std::mutex startMutex_; // guards what follows, and is taken before `mutex_`
    std::optional<Store> store_;
    std::optional<RollCall> rollCall_; // there only until start-up begins
    std::vector<std::string> earlyRefusals_;
};

} // namespace ferry

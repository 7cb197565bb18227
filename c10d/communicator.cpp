#include "communicator.hpp"

#include "background.hpp"
#include "interrupts.hpp"

#include <cstdio>
#include <cstdlib>
#include <thread>
#include <utility>

namespace ferry {
namespace {

// How long a destroy or an exit waits for a start-up that is under way.
constexpr int64_t kTimeToStartMs = 2000;

std::atomic<bool> processIsExiting = false;
thread_local bool threadIsExiting = false;

// Ends the process after a failure in stream order. The GPU's stream is about to go on with
// undefined results, and no exception can stop it.
void endProcess(void * /*context*/, ferry_result /*result*/, const char *message) {
    std::fprintf(stderr,
                 "ferry: %s\nferry: ending this process, so that no wrong result is used "
                 "(FERRY_ON_ERROR=continue prevents this)\n",
                 message);
    ferry_prepare_exit();
    _exit(EXIT_FAILURE);
}

// Sleeps between two looks at the store, for longer as the wait goes on.
void napSince(std::chrono::steady_clock::time_point start) {
    using namespace std::chrono_literals;
    std::this_thread::sleep_for(std::clamp<std::chrono::nanoseconds>(
        (std::chrono::steady_clock::now() - start) / 16, 100us, 100ms));
}

} // namespace

bool settingIs(const char *name, std::string_view value) {
    const char *actual = nullptr;
    check(ferry_setting(name, &actual));
    return value == actual;
}

// ---- Start-up ----

ferry_config Communicator::config() const {
    ferry_config config = {};
    config.size = sizeof config;
    config.timeout_ms = std::max<int64_t>(timeout_.load().count(), 0);
    config.is_interrupted = isInterrupted;
    config.name = info_.name.c_str();
    config.interface_variable = info_.interfaceVariable;
    // A bad FERRY_ON_ERROR is left for ferry_comm_create to report, as that tells the other ranks.
    const char *onError = nullptr;
    if (ferry_setting("FERRY_ON_ERROR", &onError) == FERRY_OK && onError == std::string("exit"))
        config.on_error = endProcess;
    return config;
}

void Communicator::start(uint64_t flags) {
    rollCall_.reset();
    ferry_store adapter = store_->forLibferry();
    ferry_config config = this->config();
    config.flags = flags;
    config.store_host = store_->host();
    config.job_ranks = info_.globalRanks.empty() ? nullptr : info_.globalRanks.data();
    CommunicatorPtr parent = info_.parent.lock();
    std::shared_lock<std::shared_mutex> parentLock;
    // libferry would wait for a parent that is itself still starting.
    if (parent && !parent->isLate_) {
        parentLock = std::shared_lock(parent->mutex_);
        config.parent = parent->comm_;
    }
    ferry_comm *comm = nullptr;
    ferry::check(ferry_comm_create(&comm, info_.size, &adapter, info_.rank, &config));
    if (!(flags & FERRY_NONBLOCKING))
        store_.reset();
    std::unique_lock lock(mutex_);
    comm_ = comm;
}

CommunicatorPtr Communicator::create(StorePtr store, GroupInfo info) {
    auto made = std::make_shared<Communicator>(std::move(info));
    made->store_.emplace(std::move(store));
    made->start(0);
    return made;
}

// A member may have died then, which libferry's start-up finds at once.
bool Communicator::parentHasFailed() const {
    CommunicatorPtr parent = info_.parent.lock();
    return parent && parent->error() != FERRY_OK;
}

CommunicatorPtr Communicator::createLazily(StorePtr store, GroupInfo info, int attempt,
                                           std::chrono::milliseconds patience) {
    auto made = std::make_shared<Communicator>(std::move(info));
    Store &own = made->store_.emplace(std::move(store));
    RollCall &rollCall = made->rollCall_.emplace(own, made->info_.size, attempt);
    auto since = std::chrono::steady_clock::now();
    while (!rollCall.isComplete() && std::chrono::steady_clock::now() - since < patience &&
           !made->parentHasFailed()) {
        napSince(since);
        rollCall.refresh();
    }
    if (rollCall.isComplete() || made->parentHasFailed()) {
        made->start(0);
        return made;
    }
    made->isLate_ = true;
    own.takeOwnConnection();
    runInBackground("ferry-members", [since, weak = std::weak_ptr(made)] {
        for (bool isOver = false; !isOver;) {
            napSince(since);
            CommunicatorPtr self = weak.lock();
            if (self && processIsExiting)
                self->endLateStart(); // libferry's thread must not outlive the store
            isOver = !self || self->advanceLateStart();
        }
    });
    return made;
}

// Returns whether the start-up has ended or been given up.
bool Communicator::advanceLateStart() {
    std::lock_guard startLock(startMutex_);
    if (rollCall_) {
        rollCall_->refresh();
        if (rollCall_->isComplete() || rollCall_->isNeeded())
            start(FERRY_NONBLOCKING);
        return false;
    }
    std::shared_lock lock(mutex_);
    return !comm_ || ferry_comm_error(comm_) != FERRY_PENDING;
}

void Communicator::waitForMembers() {
    TORCH_CHECK_VALUE(process_ == getpid(), "Ferry: the group belongs to the process that this one "
                                            "was forked from");
    std::unique_lock startLock(startMutex_);
    if (wasAbortedEarly_)
        throwError(FERRY_ABORTED, c10::str("rank ", globalRank(info_.rank), " aborted the group"));
    if (rollCall_) {
        rollCall_->announceNeed();
        start(FERRY_NONBLOCKING);
    }
    startLock.unlock(); // an abort must be able to end the wait
    std::shared_lock lock(mutex_);
    ferry_result result = comm_ ? ferry_comm_wait(comm_, FERRY_FOREVER) : FERRY_OK;
    lock.unlock();
    check(result);
    startLock.lock();
    lock.lock();
    for (const std::string &reason : std::exchange(earlyRefusals_, {}))
        ferry_comm_refuse(comm_, reason.c_str());
    isLate_ = false;
}

// The other members may go on without this one, so a start-up that they count on is finished.
void Communicator::endLateStart() {
    std::unique_lock startLock(startMutex_);
    if (rollCall_ && !rollCall_->withdraw())
        start(FERRY_NONBLOCKING);
    rollCall_.reset();
    startLock.unlock();
    std::shared_lock lock(mutex_);
    if (comm_ && ferry_comm_wait(comm_, kTimeToStartMs) == FERRY_PENDING)
        ferry_comm_abort(comm_);
    if (comm_)
        ferry_comm_wait(comm_, FERRY_FOREVER);
}

CommunicatorPtr Communicator::shrink(const std::vector<int> &excluded,
                                     std::chrono::milliseconds timeout) {
    GroupInfo info = {0, 0, timeout, info_.name, {}, {}};
    for (int rank = 0; rank < info_.size; rank++)
        if (std::find(excluded.begin(), excluded.end(), rank) == excluded.end()) {
            info.rank += rank < info_.rank;
            info.size++;
            info.globalRanks.push_back(globalRank(rank));
        }
    auto child = std::make_shared<Communicator>(std::move(info));
    ferry_config config = child->config();
    ferry::check(use([&](ferry_comm *comm) {
        return ferry_comm_shrink(comm, excluded.data(), static_cast<int>(excluded.size()),
                                 &child->comm_, &config);
    }));
    return child;
}

// ---- Failure and the end ----

Communicator::~Communicator() {
    if (processIsExiting)
        return;
    if (const char *reason = reasonIfThrown([&] { destroy(); }))
        std::fprintf(stderr, "%s\n", reason);
}

void Communicator::noteResult(ferry_result result) {
    bool isFault = result != FERRY_OK && !isRefusal(result) && result != FERRY_ABORTED &&
                   result != FERRY_INTERRUPTED;
    if (isFault && onFailure_ && !failureWasNoted_.exchange(true))
        withoutGil(onFailure_);
}

void Communicator::check(ferry_result result) {
    if (result == FERRY_OK)
        return;
    std::string message = ferry_last_error();
    if (!isRefusal(result))
        noteFailureWasRaised();
    noteResult(result);
    throwError(result, message);
}

ferry_result Communicator::error() {
    std::shared_lock lock(mutex_);
    ferry_result result = comm_              ? ferry_comm_error(comm_)
                          : wasAbortedEarly_ ? FERRY_ABORTED
                                             : FERRY_OK;
    return result == FERRY_PENDING ? FERRY_OK : result;
}

void Communicator::refuse(const char *reason) {
    if (isLate_ && process_ == getpid()) {
        std::lock_guard lock(startMutex_);
        if (isLate_) {
            earlyRefusals_.emplace_back(reason);
            return;
        }
    }
    std::shared_lock lock(mutex_);
    if (comm_)
        ferry_comm_refuse(comm_, reason);
}

void Communicator::abort() {
    noteFailureWasRaised();
    if (isLate_ && process_ == getpid()) {
        std::lock_guard lock(startMutex_);
        if (rollCall_) {
            rollCall_->withdraw();
            rollCall_.reset();
            wasAbortedEarly_ = true;
        }
    }
    std::shared_lock lock(mutex_);
    if (comm_)
        ferry_comm_abort(comm_);
}

void Communicator::destroy() {
    if (process_ != getpid())
        return;
    // A store that is written in Python needs the GIL.
    if (isLate_)
        withoutGil([&] { endLateStart(); });
    std::unique_lock lock(mutex_);
    ferry_comm *comm = std::exchange(comm_, nullptr);
    lock.unlock();
    ferry_result result = ferry_comm_destroy(comm);
    std::string message = ferry_last_error();
    std::unique_lock startLock(startMutex_);
    std::optional<Store> store = std::exchange(store_, std::nullopt);
    startLock.unlock();
    if (result == FERRY_OK || result == FERRY_ABORTED || failureWasRaised_)
        return;
    // Raise these failures here, as a send can finish before its receiver finds that it does not
    // fit.
    if (result == FERRY_MISMATCH || result == FERRY_CORRUPTED)
        throwError(result, message);
    std::fprintf(stderr, "ferry: a process group had failed: %s\n", message.c_str());
}

void Communicator::leaveAllToExit() {
    processIsExiting = true;
    threadIsExiting = true;
}

bool Communicator::isExitingThread() {
    return threadIsExiting;
}

} // namespace ferry

#include "communicator.hpp"

#include "interrupts.hpp"

#include <torch/csrc/distributed/c10d/PrefixStore.hpp>
#include <torch/csrc/distributed/c10d/TCPStore.hpp>

#include <cstdio>
#include <cstdlib>
#include <unistd.h>
#include <utility>

namespace ferry {
namespace {

std::atomic<bool> processIsExiting = false;
thread_local bool threadIsExiting = false;

const char *storeSet(void *store, const char *key, const char *value) {
    return reasonIfThrown([&] { static_cast<c10d::Store *>(store)->set(key, std::string(value)); });
}

const char *storeGet(void *context, const char *key, char *value, size_t capacity) {
    return reasonIfThrown([&] {
        auto *store = static_cast<c10d::Store *>(context);
        std::snprintf(value, capacity, "%s",
                      store->check({key}) ? store->get_to_str(key).c_str() : "");
    });
}

const char *hostOf(c10d::Store *store) {
    if (auto *prefixed = dynamic_cast<c10d::PrefixStore *>(store))
        store = prefixed->getUnderlyingNonPrefixStore().get();
    auto *tcp = dynamic_cast<c10d::TCPStore *>(store);
    return tcp ? tcp->getHost().c_str() : nullptr;
}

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

} // namespace

void throwError(ferry_result result) {
    std::string message = ferry_last_error();
    if (result == FERRY_INVALID_ARGUMENT)
        C10_THROW_ERROR(ValueError, "Ferry: " + message);
    if (result == FERRY_UNSUPPORTED)
        C10_THROW_ERROR(NotImplementedError, "Ferry: " + message);
    C10_THROW_ERROR(DistBackendError,
                    (result == FERRY_TIMEOUT ? "Ferry timeout error: " : "Ferry: ") + message);
}

bool settingIs(const char *name, std::string_view value) {
    const char *actual = nullptr;
    check(ferry_setting(name, &actual));
    return value == actual;
}

Communicator::Communicator(c10d::Store &store, int rank, int size,
                           std::chrono::milliseconds timeout, const GroupInfo &groupInfo)
    : globalRanks_(groupInfo.globalRanks) {
    ferry_store adapter = {&store, storeSet, storeGet};
    ferry_config config = {};
    config.size = sizeof config;
    config.timeout_ms = std::max<int64_t>(timeout.count(), 0);
    config.is_interrupted = isInterrupted;
    config.store_host = hostOf(&store);
    config.name = groupInfo.name.c_str();
    config.job_ranks = globalRanks_.empty() ? nullptr : globalRanks_.data();
    std::shared_lock<std::shared_mutex> parentLock;
    if (groupInfo.parent) {
        parentLock = std::shared_lock(groupInfo.parent->mutex_);
        config.parent = groupInfo.parent->comm_;
    }
    // A bad FERRY_ON_ERROR is left for ferry_comm_create to report, as that tells the other ranks.
    const char *onError = nullptr;
    if (ferry_setting("FERRY_ON_ERROR", &onError) == FERRY_OK && onError == std::string("exit"))
        config.on_error = endProcess;
    ferry::check(ferry_comm_create(&comm_, size, &adapter, rank, &config));
}

Communicator::~Communicator() {
    if (processIsExiting)
        return;
    if (const char *reason = reasonIfThrown([&] { destroy(); }))
        std::fprintf(stderr, "%s\n", reason);
}

void Communicator::check(ferry_result result) {
    if (result != FERRY_OK && result != FERRY_INVALID_ARGUMENT && result != FERRY_UNSUPPORTED)
        noteFailureWasRaised();
    ferry::check(result);
}

ferry_result Communicator::error() {
    std::shared_lock lock(mutex_);
    return comm_ ? ferry_comm_error(comm_) : FERRY_OK;
}

void Communicator::refuse(const char *reason) {
    std::shared_lock lock(mutex_);
    if (comm_)
        ferry_comm_refuse(comm_, reason);
}

void Communicator::abort() {
    std::shared_lock lock(mutex_);
    noteFailureWasRaised();
    if (comm_)
        ferry_comm_abort(comm_);
}

void Communicator::destroy() {
    std::unique_lock lock(mutex_);
    ferry_comm *comm = std::exchange(comm_, nullptr);
    lock.unlock();
    ferry_result result = ferry_comm_destroy(comm);
    if (result == FERRY_OK || result == FERRY_ABORTED || failureWasRaised_)
        return;
    // Raise these failures here, as a send can finish before its receiver finds that it does not
    // fit.
    if (result == FERRY_MISMATCH || result == FERRY_CORRUPTED)
        throwError(result);
    std::fprintf(stderr, "ferry: a process group had failed: %s\n", ferry_last_error());
}

void Communicator::leaveAllToExit() {
    processIsExiting = true;
    threadIsExiting = true;
}

bool Communicator::isExitingThread() {
    return threadIsExiting;
}

} // namespace ferry

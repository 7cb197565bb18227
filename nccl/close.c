#include "close.h"

#include "clock.h"

/* How long an abort lets the calls in flight finish, and how often a wait looks for a failure. */
enum { GRACE_MS = 2000, FLUSH_MS = 100 };

static LIST_HEAD(, ncclComm) comms;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

void nccl_add_open(ncclComm_t comm) {
    pthread_mutex_lock(&lock);
    LIST_INSERT_HEAD(&comms, comm, in_process);
    pthread_mutex_unlock(&lock);
}

static bool has_failed(ncclComm_t comm) {
    ferry_result state = ferry_comm_error(comm->ferry);
    return state != FERRY_OK && state != FERRY_PENDING;
}

static bool has_calls_in_flight(ncclComm_t comm) {
    return ferry_comm_error(comm->ferry) != FERRY_PENDING &&
           ferry_comm_flush(comm->ferry, 0) == FERRY_PENDING;
}

/* ---- Freeing ---- */

/* Freeing waits for all work on the card. After a failure that may stand still until the program
 * has aborted its other communicators too, so freeing waits for those aborts. */
static bool can_release(ncclComm_t comm) {
    ncclComm_t other;
    LIST_FOREACH (other, &comms, in_process)
        if (!other->awaits_release && (has_failed(comm) || has_failed(other)) &&
            has_calls_in_flight(other))
            return false;
    return true;
}

static ncclComm_t take_one_to_release(void) {
    ncclComm_t comm;
    pthread_mutex_lock(&lock);
    LIST_FOREACH (comm, &comms, in_process)
        if (comm->awaits_release && can_release(comm))
            break;
    if (comm)
        LIST_REMOVE(comm, in_process);
    pthread_mutex_unlock(&lock);
    return comm;
}

bool nccl_close_comm(ncclComm_t comm) {
    if (atomic_exchange(&comm->is_closed, true))
        return false;
    pthread_mutex_lock(&lock);
    comm->awaits_release = true;
    pthread_mutex_unlock(&lock);
    while ((comm = take_one_to_release()))
        nccl_comm_release(comm);
    return true;
}

/* ---- Finishing ---- */

/* Ranks end at different times, so a failure counts only if it costs this rank a result. */
static ncclResult_t flush(const char *name, ncclComm_t comm, bool waits) {
    ferry_result result = ferry_comm_flush(comm->ferry, 0);
    while (waits && result == FERRY_PENDING && !has_failed(comm))
        result = ferry_comm_flush(comm->ferry, FLUSH_MS);
    if (!has_failed(comm))
        return nccl_result_of(name, result);
    bool counts = result == FERRY_PENDING || atomic_load(&comm->has_lost_calls);
    return counts && !atomic_load(&comm->is_revoked)
               ? nccl_result_of(name, ferry_comm_error(comm->ferry))
               : ncclSuccess;
}

ncclResult_t ncclCommFinalize(ncclComm_t comm) {
    if (!comm)
        return ncclSuccess;
    NCCL_TRY(nccl_check_comm(__func__, comm));
    nccl_comm_retain(comm);
    atomic_store(&comm->is_finalized, true);
    ncclResult_t result = flush(__func__, comm, comm->is_blocking);
    nccl_comm_release(comm);
    return result;
}

ncclResult_t ncclCommDestroy(ncclComm_t comm) {
    if (!comm)
        return ncclSuccess;
    NCCL_TRY(nccl_check_comm(__func__, comm));
    nccl_comm_retain(comm);
    ncclResult_t result = flush(__func__, comm, true);
    if (has_failed(comm))
        ferry_comm_abort(comm->ferry);
    nccl_close_comm(comm);
    nccl_comm_release(comm);
    return result;
}

/* ---- Aborting ---- */

enum state { IDLE, BUSY, BUSY_IN_RECOVERY };

/* The other ranks that this thread drives count too, as it cannot serve them while it frees this
 * one. A process that is recovering from a failure has no time to lose. */
static enum state state_of(ncclComm_t comm) {
    ncclComm_t other;
    bool is_busy = false, recovers = false;
    pthread_mutex_lock(&lock);
    LIST_FOREACH (other, &comms, in_process) {
        bool is_own =
            other == comm || (other->id == comm->id &&
                              pthread_equal(atomic_load(&other->latest_thread), pthread_self()));
        is_busy |= is_own && has_calls_in_flight(other);
        recovers |= has_failed(other) && (other->awaits_release || has_calls_in_flight(other));
    }
    pthread_mutex_unlock(&lock);
    return !is_busy ? IDLE : recovers ? BUSY_IN_RECOVERY : BUSY;
}

/* This only looks, as a wait in Ferry could block in a driver whose queues are full. */
static bool calls_finish_in_time(ncclComm_t comm) {
    int64_t deadline = nccl_now_ms() + GRACE_MS;
    enum state state;
    while ((state = state_of(comm)) == BUSY && nccl_now_ms() < deadline)
        nanosleep(&(struct timespec){.tv_nsec = 1000000}, NULL);
    return state == IDLE;
}

/* Servers close by aborting, each rank in its own time. So a rank whose calls finish leaves as in
 * ncclCommDestroy, and its peers' last calls go on. */
ncclResult_t ncclCommAbort(ncclComm_t comm) {
    if (!comm)
        return ncclSuccess;
    NCCL_TRY(nccl_check_comm(__func__, comm));
    nccl_comm_retain(comm);
    /* This starts what an open group has collected, which must not happen under the lock. */
    ferry_comm_wait(comm->ferry, 0);
    if (ferry_comm_error(comm->ferry) != FERRY_OK || !calls_finish_in_time(comm)) {
        atomic_store(&comm->has_lost_calls, true);
        ferry_comm_abort(comm->ferry);
    }
    nccl_close_comm(comm);
    nccl_comm_release(comm);
    return ncclSuccess;
}

void nccl_revoke(ncclComm_t comm) {
    atomic_store(&comm->is_revoked, true);
    ferry_comm_abort(comm->ferry);
}

ncclResult_t ncclCommRevoke(ncclComm_t comm, int flags) {
    NCCL_TRY(nccl_check_comm(__func__, comm));
    if (flags)
        return nccl_fail(__func__, ncclInvalidArgument, "the flags are %d", flags);
    nccl_revoke(comm);
    return ncclSuccess;
}

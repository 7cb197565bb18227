/* The calls that end a communicator. */
#include "group.h"

/* How long an abort lets the calls in flight finish. */
enum { GRACE_MS = 2000 };

/* Ranks end at different times, so a failure counts only if it has cost this rank a result. */
static ncclResult_t flush(const char *name, ncclComm_t comm, int64_t timeout_ms) {
    ferry_result result = ferry_comm_flush(comm->ferry, timeout_ms);
    bool counts = result == FERRY_PENDING ||
                  (atomic_load(&comm->has_lost_calls) && !atomic_load(&comm->is_abandoned));
    return counts ? nccl_result_of(name, result) : ncclSuccess;
}

ncclResult_t ncclCommFinalize(ncclComm_t comm) {
    if (!comm)
        return ncclSuccess;
    NCCL_TRY(nccl_check_comm(__func__, comm));
    atomic_store(&comm->is_finalized, true);
    return flush(__func__, comm, comm->is_blocking ? FERRY_FOREVER : 0);
}

ncclResult_t ncclCommDestroy(ncclComm_t comm) {
    if (!comm)
        return ncclSuccess;
    NCCL_TRY(nccl_check_comm(__func__, comm));
    ncclResult_t result = flush(__func__, comm, FERRY_FOREVER);
    nccl_comm_close(comm);
    return result;
}

/* Servers close by aborting, each rank in its own time. So a rank whose calls finish leaves as in
 * ncclCommDestroy, and its peers' last calls go on. */
ncclResult_t ncclCommAbort(ncclComm_t comm) {
    if (!comm)
        return ncclSuccess;
    NCCL_TRY(nccl_check_comm(__func__, comm));
    nccl_comm_abandon(comm);
    if (ferry_comm_error(comm->ferry) != FERRY_OK ||
        ferry_comm_flush(comm->ferry, GRACE_MS) != FERRY_OK)
        ferry_comm_abort(comm->ferry);
    nccl_group_close(comm);
    return ncclSuccess;
}

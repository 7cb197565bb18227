#include "group.h"

static _Thread_local struct group {
    int depth;
    ncclResult_t result;
    ncclComm_t created, aborted;
} group;

/* A failure outranks ncclInProgress, and the first failure outranks later ones. */
static ncclResult_t worse(ncclResult_t first, ncclResult_t second) {
    return second == ncclSuccess || (first != ncclSuccess && first != ncclInProgress) ? first
                                                                                      : second;
}

ncclResult_t nccl_group_note(ncclResult_t result) {
    if (result != ncclSuccess && group.depth)
        group.result = worse(group.result, result);
    return result;
}

static ncclResult_t await_creation(const char *name, ncclComm_t comm) {
    ncclResult_t result = nccl_result_of(name, ferry_comm_wait(comm->ferry, FERRY_FOREVER));
    /* A creation can succeed, and a quicker rank then fail the communicator. */
    if (result != ncclSuccess && ferry_comm_size(comm->ferry) > 0)
        result = ncclSuccess;
    if (result != ncclSuccess && !atomic_exchange(&comm->is_closed, true)) {
        *comm->destination = NULL;
        atomic_fetch_sub(&comm->references, 1);
    }
    nccl_comm_release(comm);
    return result;
}

ncclResult_t nccl_group_finish_creation(const char *name, ncclComm_t comm,
                                        ncclComm_t *destination) {
    bool is_blocking = comm->is_blocking;
    comm->destination = destination;
    atomic_fetch_add(&comm->references, is_blocking);
    *destination = comm;
    if (!group.depth)
        return is_blocking ? await_creation(name, comm) : ncclInProgress;
    if (is_blocking) {
        comm->next_created = group.created;
        group.created = comm;
    } else {
        nccl_group_note(ncclInProgress);
    }
    return ncclSuccess;
}

void nccl_group_close(ncclComm_t comm) {
    if (!group.depth) {
        nccl_comm_close(comm);
    } else if (!atomic_exchange(&comm->is_closed, true)) {
        comm->next_aborted = group.aborted;
        group.aborted = comm;
    }
}

ncclResult_t ncclGroupStart(void) {
    if (!group.depth)
        NCCL_TRY(nccl_result_of(__func__, ferry_group_start()));
    group.depth++;
    return ncclSuccess;
}

ncclResult_t ncclGroupEnd(void) {
    if (!group.depth)
        return nccl_fail(__func__, ncclInvalidUsage, "this thread has no open group");
    if (--group.depth)
        return ncclSuccess;
    struct group ended = group;
    group = (struct group){0};
    ncclResult_t result = worse(ended.result, nccl_result_of(__func__, ferry_group_end(NULL)));
    for (ncclComm_t comm; (comm = ended.created);) {
        ended.created = comm->next_created;
        result = worse(result, await_creation(__func__, comm));
    }
    for (ncclComm_t comm; (comm = ended.aborted);) {
        ended.aborted = comm->next_aborted;
        nccl_comm_release(comm);
    }
    return result;
}

/* Ferry cannot take collected calls back, so ending the group would run them. */
ncclResult_t ncclGroupSimulateEnd(ncclSimInfo_t *estimate) {
    (void)estimate;
    return nccl_fail(__func__, ncclInvalidUsage,
                     "not supported: Ferry makes no estimates; the group is still open");
}

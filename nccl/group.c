#include "group.h"

#include "close.h"

static _Thread_local struct group {
    int depth;
    ncclResult_t result;
    ncclComm_t created;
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
    if (result != ncclSuccess && nccl_close_comm(comm))
        *comm->destination = NULL;
    nccl_comm_release(comm);
    return result;
}

ncclResult_t nccl_group_finish_creation(const char *name, ncclComm_t comm,
                                        ncclComm_t *destination) {
    bool is_blocking = comm->is_blocking;
    comm->destination = destination;
    atomic_fetch_add(&comm->references, is_blocking);
    nccl_add_open(comm);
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

ncclResult_t ncclGroupStart(void) {
    if (!group.depth)
        NCCL_TRY(nccl_result_of(__func__, ferry_group_start()));
    group.depth++;
    return ncclSuccess;
}

/* As in NCCL, a group in which a call has failed starts none. They could wait for that one. */
static ncclResult_t end(const char *name) {
    if (!group.depth)
        return nccl_fail(name, ncclInvalidUsage, "this thread has no open group");
    if (--group.depth)
        return ncclSuccess;
    struct group ended = group;
    ncclResult_t result = ended.result;
    group = (struct group){0};
    if (result == ncclSuccess || result == ncclInProgress) {
        result = worse(result, nccl_result_of(name, ferry_group_end(NULL)));
    } else {
        ferry_group_cancel();
        for (ncclComm_t comm = ended.created; comm; comm = comm->next_created)
            ferry_comm_abort(comm->ferry);
    }
    for (ncclComm_t comm; (comm = ended.created);) {
        ended.created = comm->next_created;
        result = worse(result, await_creation(name, comm));
    }
    return result;
}

ncclResult_t ncclGroupEnd(void) {
    return end(__func__);
}

ncclResult_t ncclGroupSimulateEnd(ncclSimInfo_t *estimate) {
    (void)estimate;
    nccl_group_note(ncclInvalidUsage);
    end(__func__);
    return nccl_fail(__func__, ncclInvalidUsage, "not supported: Ferry makes no estimates");
}

#include "comm.h"

#include <stdlib.h>
#include <string.h>

#define MAGIC UINT64_C(0x6c63636e79726546)

ncclComm_t nccl_comm_allocate(uint64_t id) {
    ncclComm_t comm = malloc(sizeof *comm);
    if (comm)
        *comm = (struct ncclComm){MAGIC, 1, .id = id, .operators_lock = PTHREAD_MUTEX_INITIALIZER};
    return comm;
}

ncclResult_t nccl_check_comm(const char *name, ncclComm_t comm) {
    if (!comm)
        return nccl_fail(name, ncclInvalidArgument, "the communicator is NULL");
    if (comm->magic != MAGIC)
        return nccl_fail(name, ncclInvalidArgument,
                         "the communicator has been destroyed, or is from NVIDIA's NCCL, which "
                         "this process has loaded too");
    return ncclSuccess;
}

void nccl_comm_release(ncclComm_t comm) {
    if (atomic_fetch_sub(&comm->references, 1) > 1)
        return;
    ferry_comm_destroy(comm->ferry);
    free(comm->operators);
    explicit_bzero(&comm->magic, sizeof comm->magic);
    free(comm);
}

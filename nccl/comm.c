#include "comm.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define MAGIC UINT64_C(0x6c63636e79726546)
/* How long a program has to notice a failure and abort the communicator. */
enum { SECONDS_TO_ABORT = 5 };

static LIST_HEAD(, ncclComm) comms;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

ncclComm_t nccl_comm_allocate(uint64_t id) {
    ncclComm_t comm = malloc(sizeof *comm);
    if (!comm)
        return NULL;
    *comm = (struct ncclComm){MAGIC, 1, .id = id, .operators_lock = PTHREAD_MUTEX_INITIALIZER};
    pthread_mutex_lock(&lock);
    LIST_INSERT_HEAD(&comms, comm, in_process);
    pthread_mutex_unlock(&lock);
    return comm;
}

void nccl_comm_release(ncclComm_t comm) {
    if (atomic_fetch_sub(&comm->references, 1) > 1)
        return;
    ferry_comm_destroy(comm->ferry);
    pthread_mutex_lock(&lock);
    LIST_REMOVE(comm, in_process);
    pthread_mutex_unlock(&lock);
    free(comm->operators);
    explicit_bzero(&comm->magic, sizeof comm->magic);
    free(comm);
}

void nccl_comm_close(ncclComm_t comm) {
    if (!atomic_exchange(&comm->is_closed, true))
        nccl_comm_release(comm);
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

void nccl_comm_abandon(ncclComm_t comm) {
    ncclComm_t other;
    pthread_mutex_lock(&lock);
    LIST_FOREACH (other, &comms, in_process)
        if (other == comm || (other->id == comm->id &&
                              pthread_equal(atomic_load(&other->latest_thread), pthread_self())))
            atomic_store(&other->is_abandoned, true);
    pthread_mutex_unlock(&lock);
}

/* The streams stand still until this returns, as NCCL's do until the abort. A program that never
 * asks for errors would take what follows for results. */
void nccl_comm_on_error(void *context, ferry_result result, const char *message) {
    enum { NAPS_A_SECOND = 100 };
    ncclComm_t comm = context;
    (void)result;
    atomic_store(&comm->has_lost_calls, true);
    if (atomic_load(&comm->is_abandoned))
        return;
    fprintf(stderr, "ferry: %s\n", message);
    if (!comm->exits_on_error)
        return;
    for (int nap = 0; nap < SECONDS_TO_ABORT * NAPS_A_SECOND; nap++) {
        nanosleep(&(struct timespec){0, 1000000000 / NAPS_A_SECOND}, NULL);
        if (atomic_load(&comm->is_abandoned))
            return;
    }
    fputs("ferry: ending this process, which has not called ncclCommAbort, so that no wrong result "
          "is used (FERRY_ON_ERROR=continue prevents this)\n",
          stderr);
    ferry_prepare_exit();
    _exit(EXIT_FAILURE);
}

/* What an ncclComm_t points to. */
#pragma once

#include "errors.h"

#include <pthread.h>
#include <stdatomic.h>
#include <sys/queue.h>

struct ncclComm {
    uint64_t magic; /* so that NVIDIA's handles are not taken for these */
    /* The program has one reference, and a call that waits for the creation has another. */
    atomic_int references;
    LIST_ENTRY(ncclComm) in_process;

    ferry_comm *ferry;
    ferry_device *device;
    int card;
    int64_t timeout_ms; /* of its calls */
    bool is_blocking, exits_on_error;
    uint64_t id; /* the same on all ranks */
    uint64_t splits;

    _Atomic pthread_t latest_thread; /* to make a call */
    atomic_bool is_finalized;
    atomic_bool is_closed;
    atomic_bool is_abandoned; /* the program knows that the calls in flight give no results */
    atomic_bool has_lost_calls;

    pthread_mutex_t operators_lock;
    struct premul_sum *operators; /* an array */
    int operator_count;

    /* While a group waits for its creation. */
    struct ncclComm *next_created, **destination;
    /* While a group puts off its destruction. */
    struct ncclComm *next_aborted;
};

/* Returns NULL if memory is short. */
ncclComm_t nccl_comm_allocate(uint64_t id);
void nccl_comm_release(ncclComm_t comm);
/* Gives up the program's reference, unless another thread has. The last one destroys `ferry`. */
void nccl_comm_close(ncclComm_t comm);
/* Refuses NULL, and a handle that is not Ferry's. */
ncclResult_t nccl_check_comm(const char *name, ncclComm_t comm);

/* Says that the program expects no results from this rank's calls in flight, nor from those of the
 * communicator's other ranks that this thread drives. */
void nccl_comm_abandon(ncclComm_t comm);
/* This is ferry_config.on_error, with the communicator as its context. */
void nccl_comm_on_error(void *context, ferry_result result, const char *message);

/* What an ncclComm_t points to. */
#pragma once

#include "errors.h"

#include <pthread.h>
#include <stdatomic.h>
#include <sys/queue.h>

struct ncclComm {
    uint64_t magic; /* so that NVIDIA's handles are not taken for these */
    /* The program has one reference, and so has each call, as another thread may abort. */
    atomic_int references;
    atomic_bool is_closed; /* so the program's reference is given up, or soon will be */

    ferry_comm *ferry;
    ferry_device *device;
    int card;
    int64_t timeout_ms; /* of its calls */
    bool is_blocking;
    uint64_t id; /* the same on all ranks */
    uint64_t splits, shrinks;

    _Atomic pthread_t latest_thread; /* to make a call */
    atomic_bool is_finalized, is_revoked;

    /* These say what becomes of a failure. */
    bool exits_on_error;
    atomic_bool has_lost_calls, program_knows;
    int64_t failed_at_ms;

    pthread_mutex_t operators_lock;
    struct premul_sum *operators; /* an array */
    int operator_count;

    /* While a group waits for its creation. */
    struct ncclComm *next_created, **destination;

    /* These are close.c's, under its lock. */
    LIST_ENTRY(ncclComm) in_process;
    bool awaits_release;
};

/* Returns NULL if memory is short. */
ncclComm_t nccl_comm_allocate(uint64_t id);
/* Refuses NULL, and a handle that is not Ferry's. */
ncclResult_t nccl_check_comm(const char *name, ncclComm_t comm);

static inline void nccl_comm_retain(ncclComm_t comm) {
    atomic_fetch_add(&comm->references, 1);
}

/* The last reference destroys `ferry`. */
void nccl_comm_release(ncclComm_t comm);

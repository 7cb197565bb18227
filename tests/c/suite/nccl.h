/* The cases for libnccl's layer. They link its objects, with the suite's devices as its cards. */
#pragma once

#include "../../../nccl/errors.h"
#include "suite.h"

/* Arc's kernels are left out, as the layer serves only CUDA. */
#define NCCL_CASE (DEVICE_ONLY | NEEDS_BRANCHES | LIKE_CARDS)

#define GIVES(call, result, words)                                                                 \
    do {                                                                                           \
        ncclResult_t given = (call);                                                               \
        CHECK_THAT(given == (result) && strstr(nccl_thread_error(), words), "%d, %s", given,       \
                   nccl_thread_error());                                                           \
    } while (0)
#define NCCL(call) GIVES(call, ncclSuccess, "")
#define SIZED(type, ...) (&(type){sizeof(type), NCCL_API_MAGIC, 22809, __VA_ARGS__})

/* Card 0 is the rank's `device`, and a case may fill in more. */
extern _Thread_local ferry_device *nccl_cards[8];
extern _Thread_local int nccl_chosen_card;

/* These are collectives of the suite's own communicator. */
ncclUniqueId nccl_shared_id(void);
ncclComm_t nccl_open(void);
/* Waits for the streams of all ranks first. */
void nccl_close(ncclComm_t nccl);

/* Polls until the communicator's state is no longer `state`, and returns the new one. */
ncclResult_t nccl_await_change(ncclComm_t nccl, ncclResult_t state);
/* Checks with an all-gather that `nccl` has just these ranks of the job, in that order. */
void nccl_expect_members(ncclComm_t nccl, const int *members, int count);

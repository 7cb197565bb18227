/* Chooses between the copy path and the kernel path for eager collectives on devices. All ranks
 * must choose alike, and none may wait for another to do so.
 *
 * At its first such collective each rank offers the kernel path, or declines it. When a rank sees
 * that all have offered, and that no two processes share a card, it prepares its kernels. The first
 * rank to submit an op after all are ready switches the communicator over, from that op on, unless
 * some rank has already taken the copy path for it. */
#pragma once

#include "exec/context.h"
#include "op/run.h"

struct path_choice {
    bool is_settled;
    bool shares_process;  /* with another rank, once settled */
    int64_t first_kernel; /* once settled, the first collective that may take the kernel path */
};

/* Sets the descriptor's `by_kernel` for the collective that gets that number. `may_offer` is false
 * for a rank that keeps to host order. The caller holds the lock for submitting. */
ferry_result path_choose(struct path_choice *choice, struct run *run, int64_t sequence,
                         bool may_offer);

/* Chooses between the copy path and the kernel path for eager collectives on devices. All ranks
 * must choose alike, and none may wait for another to do so.
 *
 * At its first such collective each rank offers the kernel path, or declines it. When a rank sees
 * that all have offered, and that no two processes share a card, it prepares its kernels. The first
 * rank to submit an op after all are ready switches the communicator over, from that op on, unless
 * some rank has already taken the copy path for it.
 *
 * Kernels that need a proof are declined here, as vote.h chooses those call by call. */
#pragma once

#include "exec/context.h"
#include "op/run.h"

struct path_choice {
    bool is_settled;
    bool takes_proved_kernels;
    bool shares_process;  /* with another rank, once settled */
    int64_t first_kernel; /* once settled, the first collective that may take the kernel path */
};

/* Sets the descriptor's `by_kernel` for the collective that gets that number. `may_offer` is false
 * for a rank that keeps to host order. The caller holds the lock for submitting. */
ferry_result path_choose(struct path_choice *choice, struct run *run, int64_t sequence,
                         bool may_offer);

/* Does the same for a message under FERRY_STREAM_MESSAGE, whose two ends must choose alike. The
 * first such call of any rank decides for all. */
ferry_result path_choose_for_message(const struct exec_context *context, const ferry_device *device,
                                     bool may_offer, bool *by_kernel);

/* Returns whether that choice has been made, and is the proxy. It needs no lock. */
bool path_messages_take_proxy(const struct arena *arena);

/* Says which card and process this rank has, unless it has done so. */
void path_make_offer(const struct arena *arena, const ferry_device *device);
/* Comes once all ranks have made their offers. */
bool path_ranks_have_own_cards(const struct arena *arena);
/* Comes after that collective has completed here, and gives the same answer on all ranks. */
bool path_all_await_proof(const struct arena *arena, int64_t sequence);

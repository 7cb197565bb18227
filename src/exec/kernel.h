/* What eager and captured launches share. */
#pragma once

#include "exec/device_context.h"
#include "plan/kernel.h"

/* Loops over the kernels' channels that are in use, from `first` on. */
// NOLINTBEGIN(bugprone-macro-parentheses)
#define FOR_EACH_CHANNEL(channel, context, first)                                                  \
    for (int channel = (first), used = (int)atomic_load(&(context)->kernels.channels);             \
         used >> (channel); (channel)++)                                                           \
        if (used >> (channel)&1)
// NOLINTEND(bugprone-macro-parentheses)

/* Fails if a collective cannot be launched as it stands. */
ferry_result kernel_check_op(const struct run *run);
/* These give the parameters of the same names. */
uint32_t kernel_spin_limit(const struct run *run);
uint32_t kernel_next_turn(const struct run *run);
/* Fills in the parameters of an attached run's launch, but for the record. */
struct kernel_launch kernel_launch_of(const struct run *run, struct kernel_collective *parameters);

/* Returns whether a run of proxy_kernel_executor waits for the other ranks' kernels to begin. */
bool kernel_awaits_peers(const struct run *run);

/* After a failure, keeps this rank's later kernels from posting anything. It must come before any
 * stream goes on with undefined results. */
void kernel_announce_failure(struct exec_context *context);
/* Ends every wait of this rank's kernels on that channel, now and later. */
void kernel_abort(const struct arena *arena, int channel);
/* Fails the communicator if a kernel on that channel has given up by itself. */
void kernel_check_report(struct arena *arena, int channel);

/* The watchdog's view of this rank's kernels. A kernel waits by itself and publishes whom it waits
 * for. At each tick, this turns such a stall into a wait like any other, with a deadline, a check
 * that the awaited ranks are alive, and a place in the flight record. */
#pragma once

#include "exec/context.h"
#include "op/run.h"
#include "sched/replays.h"

struct kernel_watch {
    struct exec_context *context;
    struct watchdog *watchdog;
    struct header_set *scratch;
    uint32_t tick;
    struct ranks gone; /* as the watchdog has known them since `gone_at_tick` */
    uint32_t gone_at_tick;
    struct watched_channel {
        struct wait wait;
        uint64_t stamp; /* of its stalls; it changes when the kernel gets on */
        uint32_t stamped_at_tick;
        struct replays replays;
    } channels[KERNEL_CHANNELS];
};

/* Returns whether any op has been captured, so that a replay may start at any time. */
static inline bool kernel_watch_has_graphs(const struct kernel_watch *watch) {
    return atomic_load(&watch->context->kernels.channels) >> KERNEL_REPLAYS;
}

void kernel_watch_read_logs(struct kernel_watch *watch);
/* `oldest` is the oldest collective in flight, or NULL. */
void kernel_watch_tick(struct kernel_watch *watch, const struct run *oldest);

/* Any thread may ask this. */
bool kernel_watch_is_replaying(const struct kernel_watch *watch);
/* These two are for a communicator that has failed. Every later replay stalls as it begins. */
bool kernel_watch_has_stalled_replay(const struct kernel_watch *watch);
void kernel_watch_abort_replays(struct kernel_watch *watch);

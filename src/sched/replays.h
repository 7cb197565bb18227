/* Follows the replays of captured ops. The host takes no part in them, so it reads each channel's
 * log into the flight record and the trace. Only the polling thread may use this. */
#pragma once

#include "plan/kernel.h"
#include "shm/kernel_channel.h"
#include "wait/wait.h"

struct replays {
    uint64_t rounds_seen;    /* that have begun */
    struct op_record latest; /* of those */
    struct kernel_record record;
    uint64_t record_index;
    bool is_unfinished;
    int64_t began_at;     /* by the host's clock, for a trace */
    int64_t clock_offset; /* from the device's clock to the host's; 0 until it is known */
};

static inline uint64_t replays_latest_round(const struct replays *replays) {
    return KERNEL_FIRST_ROUND + replays->rounds_seen - 1;
}

void replays_read_log(struct replays *replays, struct watchdog *watchdog, int channel);
/* Ends the unfinished op's record, after a failure. */
void replays_fail(struct replays *replays, struct recorder *recorder);

/* A kernel has found that a peer's key differs from its own. This fails the communicator with the
 * difference, unless some rank's log does not have that round yet. */
void replays_name_mismatch(const struct replays *replays, struct arena *arena, int channel,
                           struct header_set *scratch);

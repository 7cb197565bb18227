/* What a thread does between polls in which nothing moved: it spins for a while, and then sleeps.
 */
#pragma once

#include "shm/arena.h"

/* How often deadlines and the peers' liveness are checked, and so the longest sleep. */
#define WATCHDOG_INTERVAL (20 * MILLISECOND)

struct poll_result {
    bool moved;
    bool uses_device; /* so what is awaited takes longer */
    bool must_poll;   /* something that is awaited will not ring the doorbell */
    uint64_t wake_on; /* the rank_bits of the ranks whose signal may let the next poll move */
};

/* Returns how long to spin after such a poll, if `busy_threads` of this rank want a core. */
int64_t backoff_spin(struct poll_result poll, int busy_threads);

/* One thread's state. Zero it whenever something moves. */
struct backoff {
    int64_t since;
    uint32_t epoch;
    uint64_t epoch_ranks;
};

/* Pauses once. After `spin` it sleeps, until a signal, the next tick or `deadline`. Returns the
 * time. */
int64_t backoff_pause(struct backoff *backoff, struct arena *arena, struct poll_result poll,
                      int64_t spin, int64_t deadline);

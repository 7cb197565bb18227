#include "wait/backoff.h"

#include "base/thread.h"
#include "shm/doorbell.h"

/* A few times what it costs to sleep and be woken. */
#define SPIN (200 * MICROSECOND)
/* Where ranks outnumber cores: enough for the answer of a peer that is running now. */
#define CROWDED_SPIN (2 * MICROSECOND)
/* Longer than the gaps between a device's chunks, since a nap there would stall the link. */
#define DEVICE_SPIN (2 * MILLISECOND)

int64_t backoff_spin(struct poll_result poll, int busy_threads) {
    if (poll.uses_device || poll.must_poll)
        return cores_per_rank() >= 2 ? DEVICE_SPIN : 0;
    return cores_per_rank() >= busy_threads ? SPIN : CROWDED_SPIN;
}

int64_t backoff_pause(struct backoff *backoff, struct arena *arena, struct poll_result poll,
                      int64_t spin, int64_t deadline) {
    int64_t now = clock_now();
    if (!backoff->since)
        backoff->since = now;
    int64_t waited = now - backoff->since;
    uint64_t ranks = poll.wake_on | rank_bit(arena->rank);
    if (waited < spin) {
        cpu_relax();
    } else if (ranks & ~backoff->epoch_ranks) {
        backoff->epoch = arena_prepare_to_sleep(arena, ranks);
        backoff->epoch_ranks = ranks;
    } else {
        int64_t nap = poll.must_poll ? polling_nap(waited) : WATCHDOG_INTERVAL;
        arena_sleep(arena, backoff->epoch, ranks, MIN(now + nap, deadline));
        backoff->epoch_ranks = 0;
        now = clock_now();
    }
    return now;
}

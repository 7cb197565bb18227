/* The scheduler holds one communicator's ops in flight. Ops enter through submit.h, and advance in
 * polls. One thread at a time polls: a thread that waits for an op, or else the progress thread. A
 * poll never blocks and never calls a driver, so no driver can hold up work that peers need. */
#pragma once

#include "base/refcount.h"
#include "sched/deadlock.h"
#include "sched/kernel_watch.h"
#include "sched/messages.h"
#include "sched/notes.h"

/* How long a rank that leaves waits for a peer which makes no progress. */
#define PATIENCE_IN_DESTROY (3 * SECOND)

enum poller { POLLER_NONE, POLLER_INLINE, POLLER_OTHER };

struct sched {
    struct refcount *owner;
    struct exec_context exec;
    struct limits limits;
    struct notes notes;

    _Atomic(struct run *) inbox; /* newest first */
    atomic_int run_count;        /* of those that have left the inbox and not completed */
    atomic_bool is_draining;     /* in destroy, or at exit */
    atomic_int flushes;          /* threads that wait for all ops */
    atomic_bool is_destroyed;
    _Atomic int64_t exit_timeout; /* while the process exits, the longest wait; else 0 */
    atomic_bool was_aborted_here;
    atomic_bool is_closed; /* so its graphs are no longer watched */

    _Atomic enum poller poller;   /* a lock for the rest */
    struct runs_in_flight runs;   /* all that are in flight, oldest first */
    const struct run *inline_run; /* that of the thread which is polling, on the fast path */
    struct recorder recorder;
    struct watchdog watchdog;
    struct pipeline collectives;
    struct header_set headers;
    struct messages messages;
    struct kernel_watch kernel_watch;
    struct deadlock_watch deadlock;
    uint32_t notified[COUNTER_COUNT]; /* the counts that other hosts have been told */
    int64_t failed_at;
    bool failure_is_reported, has_released_streams;
};

/* Does all that can fail. `sched` must be all zeros, and must be freed even if this fails. */
ferry_result sched_init(struct sched *sched, struct arena *arena, const struct rank_map *rank_map,
                        const ferry_config *config);
/* Call this once the arena is open. `net` is NULL on one host. */
void sched_open(struct sched *sched, struct net *net);
void sched_free(struct sched *sched);

/* Another thread may destroy the communicator during a call, so a run keeps it by a reference. That
 * costs a tenth of a small op, so a run on the stack relies on the lock for polling instead. It
 * takes the reference only before it waits for a lock, or gives that lock up without success. */
static inline void sched_keep_owner(struct sched *sched, struct run *run) {
    if (!run->keeps_owner)
        refcount_retain(sched->owner);
    run->keeps_owner = true;
}

/* Waits until no thread relies on that lock. The caller must hold a reference until then. */
void sched_await_inline_poll(struct sched *sched);

/* Takes a run that has its executor. Returns true if the run is on the stack and this thread now
 * holds the lock for polling. The thread must then call sched_run_inline. */
bool sched_accept(struct sched *sched, struct run *run);
/* The fast path of small ops: polls for a few microseconds, or until the run has completed. Polls
 * call the user's callbacks, so the thread must hold no other lock of Ferry's. Afterwards the run
 * has succeeded, or keeps the owner. */
void sched_run_inline(struct sched *sched, struct run *run);

/* Polls once, unless another thread is polling. `now` may be old, or 0. */
struct poll_result sched_poll(struct sched *sched, int64_t now);

/* Brings the flight record and the trace up to date with the replays so far. */
void sched_read_logs(struct sched *sched);

/* Puts the kernels' channels at that address, while no kernel uses them. */
void sched_move_mailboxes(struct sched *sched, char *base);

static inline bool sched_is_busy(struct sched *sched) {
    return atomic_load(&sched->inbox) || atomic_load(&sched->run_count);
}

/* Returns whether the watchdog must tick even when no op is in flight. */
static inline bool sched_is_watched(struct sched *sched) {
    return kernel_watch_has_graphs(&sched->kernel_watch) && !atomic_load(&sched->is_closed);
}

/* Returns whether this thread is inside a poll, as it is in an error handler or a signal handler.
 */
bool sched_is_polling_here(void);

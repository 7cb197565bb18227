/* Polling by the thread that waits. */
#include "base/blocked_threads.h"
#include "exec/device_context.h"
#include "progress/progress.h"

/* How often a waiting thread asks the driver whether the device is still well. */
#define DEVICE_CHECK_INTERVAL (100 * MILLISECOND)

static bool is_over(struct progress *progress, const struct op *op) {
    return op ? op_has_completed(op) : !sched_is_busy(progress->sched);
}

/* Polls until the wait is over, the deadline has come, or the next device check is due. */
static void poll_for_a_while(struct progress *progress, const struct op *op,
                             struct backoff *backoff, int64_t deadline) {
    struct sched *sched = progress->sched;
    atomic_fetch_add(&progress->pollers, 1);
    /* An op that completes in its first poll never reads the clock. */
    for (int64_t now = 0; now < deadline;) {
        struct poll_result poll = sched_poll(sched, now);
        if (is_over(progress, op))
            break;
        if (!now)
            deadline = MIN(deadline, clock_now() + DEVICE_CHECK_INTERVAL);
        if (poll.moved) {
            *backoff = (struct backoff){0};
            now = clock_now();
        } else {
            int64_t spin = backoff_spin(poll, sched->exec.net ? 2 : 1);
            now = backoff_pause(backoff, sched->exec.arena, poll, spin, deadline);
        }
    }
    if (atomic_fetch_sub(&progress->pollers, 1) == 1 && sched_is_busy(sched))
        progress_thread_enlist(progress);
}

void progress_poll(struct progress *progress, const struct op *op) {
    poll_for_a_while(progress, op, &(struct backoff){0}, clock_now() + WATCHDOG_INTERVAL);
}

void progress_wait(struct progress *progress, struct op *op, int64_t deadline) {
    if (is_over(progress, op))
        return;
    /* The back-off outlasts the device checks, so that a long wait does not spin again after each.
     */
    struct backoff backoff = {0};
    poll_for_a_while(progress, op, &backoff, deadline);
    if (is_over(progress, op))
        return;
    /* Destroy ends its wait by itself. */
    bool is_blocked = deadline == ETERNITY && (op || !atomic_load(&progress->sched->is_destroyed));
    struct blocked_thread thread;
    if (is_blocked)
        blocked_thread_add(&thread);
    if (op)
        atomic_fetch_add(&op->waiters, 1);
    while (!is_over(progress, op)) {
        device_contexts_check(&progress->sched->exec);
        if (clock_now() >= deadline)
            break;
        poll_for_a_while(progress, op, &backoff, deadline);
    }
    if (op)
        atomic_fetch_sub(&op->waiters, 1);
    if (is_blocked)
        blocked_thread_remove(&thread);
}

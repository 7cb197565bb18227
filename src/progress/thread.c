/* The progress thread. */
#include "base/thread.h"
#include "progress/progress.h"
#include "shm/doorbell.h"

static struct progress_thread {
    pthread_mutex_t lock;
    bool started;
    /* Other threads only add at the front, so this thread can walk the rest without the lock. */
    struct progress *enlisted;
    struct arena *sleeps_on; /* that of the first busy communicator, when it last looked */
    struct doorbell doorbell;
} thread = {.lock = PTHREAD_MUTEX_INITIALIZER};

void progress_thread_enlist(struct progress *progress) {
    pthread_mutex_lock(&thread.lock);
    if (!progress->is_enlisted) {
        refcount_retain(progress->sched->owner);
        progress->is_enlisted = true;
        progress->next_enlisted = thread.enlisted;
        thread.enlisted = progress;
    }
    if (thread.sleeps_on)
        arena_ring(thread.sleeps_on);
    pthread_mutex_unlock(&thread.lock);
    doorbell_ring(&thread.doorbell);
}

void progress_thread_discharge(struct progress *progress) {
    atomic_store(&progress->sched->is_closed, true);
    progress_thread_enlist(progress);
}

/* Drops the communicators that do not need the thread, and returns the first of the others. `busy`
 * gets the first that has ops in flight, or NULL. */
static struct progress *review_list(struct progress **busy) {
    *busy = NULL;
    pthread_mutex_lock(&thread.lock);
    for (struct progress **link = &thread.enlisted, *progress; (progress = *link);) {
        progress->is_busy = sched_is_busy(progress->sched) && !atomic_load(&progress->pollers);
        if (progress->is_busy && !*busy)
            *busy = progress;
        if (progress->is_busy || sched_is_watched(progress->sched)) {
            link = &progress->next_enlisted;
            continue;
        }
        *link = progress->next_enlisted;
        progress->is_enlisted = false;
        refcount_release(progress->sched->owner);
    }
    struct progress *first = thread.enlisted;
    thread.sleeps_on = *busy ? (*busy)->sched->exec.arena : NULL;
    pthread_mutex_unlock(&thread.lock);
    return first;
}

/* Polls a communicator that has only graphs if its turn has come, and returns its next turn. A
 * caller's thread that is polling it does the watchdog's work too. */
static int64_t watch(struct progress *progress, int64_t now) {
    if (now >= progress->next_watch) {
        if (!atomic_load(&progress->pollers))
            sched_poll(progress->sched, now);
        progress->next_watch =
            now + (progress->sched->recorder.trace ? MILLISECOND : WATCHDOG_INTERVAL + 1);
    }
    return progress->next_watch;
}

static void run_thread(void) {
    struct backoff backoff = {0};
    int64_t idle_spin = 0; /* only work that has moved suggests that more will come soon */
    const struct progress *previous = NULL;
    for (;;) {
        uint32_t epoch = doorbell_epoch(&thread.doorbell);
        struct progress *busy, *first = review_list(&busy);
        if (busy != previous)
            backoff = (struct backoff){0};
        previous = busy;
        int64_t now = first ? clock_now() : 0, next_watch = ETERNITY;
        struct poll_result poll = busy ? sched_poll(busy->sched, now) : (struct poll_result){0};
        for (struct progress *other = first; other; other = other->next_enlisted) {
            if (!other->is_busy) {
                int64_t next = watch(other, now);
                next_watch = MIN(next_watch, next);
            } else if (other != busy) {
                poll.moved |= sched_poll(other->sched, now).moved;
                poll.must_poll = true; /* a thread can sleep on only one arena's doorbell */
            }
        }
        int64_t spin = backoff_spin(poll, 2);
        if (!busy) {
            doorbell_wait(&thread.doorbell, epoch, idle_spin, next_watch);
            idle_spin = 0;
        } else if (poll.moved) {
            backoff = (struct backoff){0};
            idle_spin = spin;
        } else {
            backoff_pause(&backoff, busy->sched->exec.arena, poll, spin, next_watch);
        }
    }
}

ferry_result progress_thread_start(void) {
    pthread_mutex_lock(&thread.lock);
    ferry_result result = thread.started ? FERRY_OK : thread_start("ferry-progress", run_thread);
    thread.started = result == FERRY_OK;
    pthread_mutex_unlock(&thread.lock);
    return result;
}

void progress_thread_forget_after_fork(void) {
    thread = (struct progress_thread){.lock = PTHREAD_MUTEX_INITIALIZER};
}

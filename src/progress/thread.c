/* The progress thread. */
#include "base/thread.h"
#include "progress/progress.h"
#include "shm/doorbell.h"

static struct progress_thread {
    pthread_mutex_t lock;
    bool started;
    /* Other threads only add at the front, so this thread can walk the rest without the lock. */
    struct progress *enlisted;
    struct arena *sleeps_on; /* that of the communicator which was first when it last looked */
    struct doorbell doorbell;
} thread = {.lock = PTHREAD_MUTEX_INITIALIZER};

void progress_thread_enlist(struct progress *progress) {
    pthread_mutex_lock(&thread.lock);
    if (!progress->is_enlisted) {
        refcount_retain(progress->owner);
        progress->is_enlisted = true;
        progress->next_enlisted = thread.enlisted;
        thread.enlisted = progress;
    }
    if (thread.sleeps_on)
        arena_ring(thread.sleeps_on);
    pthread_mutex_unlock(&thread.lock);
    doorbell_ring(&thread.doorbell);
}

/* Drops the communicators that do not need the thread, and returns the first of the others. */
static struct progress *review_list(void) {
    pthread_mutex_lock(&thread.lock);
    for (struct progress **link = &thread.enlisted, *progress; (progress = *link);) {
        if (sched_is_busy(progress->sched) && !atomic_load(&progress->pollers)) {
            link = &progress->next_enlisted;
            continue;
        }
        *link = progress->next_enlisted;
        progress->is_enlisted = false;
        refcount_release(progress->owner);
    }
    struct progress *first = thread.enlisted;
    thread.sleeps_on = first ? first->sched->exec.arena : NULL;
    pthread_mutex_unlock(&thread.lock);
    return first;
}

static struct poll_result poll_once(struct progress *progress, int64_t now) {
    return sched_poll(progress->sched, now,
                      atomic_load(&progress->pollers) || atomic_load(&progress->long_waiters));
}

static void run_thread(void) {
    struct backoff backoff = {0};
    int64_t idle_spin = 0; /* only work that has moved suggests that more will come soon */
    const struct progress *previous = NULL;
    for (;;) {
        uint32_t epoch = doorbell_epoch(&thread.doorbell);
        struct progress *first = review_list();
        if (first != previous)
            backoff = (struct backoff){0};
        previous = first;
        if (!first) {
            doorbell_wait(&thread.doorbell, epoch, idle_spin, ETERNITY);
            idle_spin = 0;
            continue;
        }
        int64_t now = clock_now();
        struct poll_result poll = poll_once(first, now);
        for (struct progress *other = first->next_enlisted; other; other = other->next_enlisted) {
            poll.moved |= poll_once(other, now).moved;
            poll.must_poll = true; /* a thread can sleep on only one arena's doorbell */
        }
        int64_t spin = backoff_spin(poll, 2);
        if (poll.moved) {
            backoff = (struct backoff){0};
            idle_spin = spin;
        } else {
            backoff_pause(&backoff, first->sched->exec.arena, poll, spin, ETERNITY);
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

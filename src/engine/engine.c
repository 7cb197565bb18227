#include "engine/engine.h"

#include "base/thread.h"
#include "engine/progress.h"
#include "shm/doorbell.h"

static struct engine {
    pthread_mutex_t lock;
    bool started;
    /* Others only add at the front, so the thread can walk the rest without the lock. It sleeps on
     * the doorbell of the endpoint that was first when it last looked. */
    struct endpoint *enlisted;
    struct endpoint *resting_on;
    struct doorbell doorbell;
} engine = {.lock = PTHREAD_MUTEX_INITIALIZER};

void engine_enlist(struct endpoint *endpoint) {
    pthread_mutex_lock(&engine.lock);
    if (!endpoint->enlisted) {
        endpoint->enlisted = true;
        endpoint->next_enlisted = engine.enlisted;
        engine.enlisted = endpoint_retain(endpoint);
    }
    if (engine.resting_on)
        arena_ring(&engine.resting_on->arena);
    pthread_mutex_unlock(&engine.lock);
    doorbell_ring(&engine.doorbell);
}

/* Drops the endpoints that do not need the thread, and gives the first of the others. */
static struct endpoint *review_list(void) {
    pthread_mutex_lock(&engine.lock);
    for (struct endpoint **link = &engine.enlisted, *endpoint; (endpoint = *link);) {
        if (atomic_load(&endpoint->outstanding) && !atomic_load(&endpoint->waiters)) {
            link = &endpoint->next_enlisted;
            continue;
        }
        *link = endpoint->next_enlisted;
        endpoint->enlisted = false;
        endpoint_release(endpoint);
    }
    struct endpoint *first = engine.enlisted;
    engine.resting_on = first;
    pthread_mutex_unlock(&engine.lock);
    return first;
}

static void run(void) {
    struct rest rest = {0};
    int64_t idle_spin = 0; /* only work that moved suggests that more will come soon */
    const struct endpoint *rested_on = NULL;
    for (;;) {
        uint32_t epoch = doorbell_epoch(&engine.doorbell);
        struct endpoint *first = review_list();
        if (first != rested_on)
            rest = (struct rest){0};
        rested_on = first;
        if (!first) {
            doorbell_wait(&engine.doorbell, epoch, idle_spin, ETERNITY);
            idle_spin = 0;
            continue;
        }
        int64_t now = clock_now();
        struct pass latest = progress_pass(first, now);
        for (struct endpoint *other = first->next_enlisted; other; other = other->next_enlisted) {
            latest.moved |= progress_pass(other, now).moved;
            latest.must_poll = true; /* a thread can sleep on one doorbell only */
        }
        int64_t spin = progress_spin(latest, 2);
        if (latest.moved) {
            rest = (struct rest){0};
            idle_spin = spin;
        } else {
            rest_after(&rest, &first->arena, latest, spin, ETERNITY);
        }
    }
}

ferry_result engine_start(void) {
    pthread_mutex_lock(&engine.lock);
    ferry_result result = engine.started ? FERRY_OK : thread_start("ferry-engine", run);
    engine.started = result == FERRY_OK;
    pthread_mutex_unlock(&engine.lock);
    return result;
}

void engine_forget_after_fork(void) {
    engine = (struct engine){.lock = PTHREAD_MUTEX_INITIALIZER};
}

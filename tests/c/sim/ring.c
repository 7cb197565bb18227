#include "ring.h"

#include "base/thread.h"
#include "check.h"

#include <pthread.h>
#include <sys/prctl.h>

enum { RING_LENGTH = 32 };

struct ring {
    pthread_t thread;
    pthread_mutex_t lock;
    pthread_cond_t changed;
    size_t submitted, finished;
    uint64_t random;
    struct command commands[RING_LENGTH];
};

static void *run_ring(void *context) {
    struct ring *ring = context;
    prctl(PR_SET_TIMERSLACK, MICROSECOND);
    for (;;) {
        pthread_mutex_lock(&ring->lock);
        while (ring->finished == ring->submitted)
            pthread_cond_wait(&ring->changed, &ring->lock);
        struct command command = ring->commands[ring->finished % RING_LENGTH];
        pthread_mutex_unlock(&ring->lock);
        if (command.kind == STOP)
            return NULL;
        command_execute(&command, &ring->random);
        pthread_mutex_lock(&ring->lock);
        ring->finished++;
        pthread_cond_broadcast(&ring->changed);
        pthread_mutex_unlock(&ring->lock);
    }
}

void ring_submit(struct ring *ring, struct command command) {
    event_retain(command.event);
    pthread_mutex_lock(&ring->lock);
    while (ring->submitted - ring->finished == RING_LENGTH)
        pthread_cond_wait(&ring->changed, &ring->lock);
    ring->commands[ring->submitted++ % RING_LENGTH] = command;
    pthread_cond_broadcast(&ring->changed);
    pthread_mutex_unlock(&ring->lock);
}

struct ring *ring_start(uint64_t seed) {
    struct ring *ring = allocate(sizeof *ring);
    pthread_mutex_init(&ring->lock, NULL);
    pthread_cond_init(&ring->changed, NULL);
    ring->random = seed << 32;
    CHECK(pthread_create(&ring->thread, NULL, run_ring, ring) == 0);
    return ring;
}

void ring_stop(struct ring *ring) {
    ring_submit(ring, (struct command){.kind = STOP});
    pthread_join(ring->thread, NULL);
    free(ring);
}

/* A ring is a thread that executes commands in the order of their submission. */
#pragma once

#include "command.h"

struct ring *ring_start(uint64_t seed);
void ring_stop(struct ring *ring);
/* Blocks while the ring is full, as a driver does. */
void ring_submit(struct ring *ring, struct command command);

struct sim_queue {
    struct ring *ring; /* which other queues may share */
    uint64_t capture;  /* the latest that it took part in, which may have ended; or 0 */
    int node;          /* that its next captured work follows */
};

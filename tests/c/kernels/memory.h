/* Host memory, in which stores land in any order.
 *
 * Each word keeps every store that was made to it. A load may return any of them, back to the
 * latest that the loading block knows to have landed. A block learns that only from a later store
 * of the same block with a fence between, or from a later launch of the same rank. This allows more
 * than ptx.h does: ranks need not agree on an order, and a load may even go back to an older value.
 */
#pragma once

#include "program.h"

/* A thread is a rank's blocks of one index, launch after launch. */
enum { THREADS = MAX_RANKS * MAX_BLOCKS, MAX_CHOICES = 48 };

/* An epoch has a launch's number, and below it counts the fences that a thread has made in it. */
enum { FENCE_BITS = 5 };

/* The host's store has this epoch. It shows nothing, and is never known to have landed. */
enum { HOST_EPOCH = UINT16_MAX };

struct store {
    uint64_t address, value;
    uint16_t thread, epoch;
};

/* Each thread's stores from before this epoch have landed. */
struct knowledge {
    uint16_t epochs[THREADS];
};

/* The values that a load may return, oldest first. */
struct choices {
    int count, latest;
    struct store stores[MAX_CHOICES];
};

void memory_push(const struct store *store);
/* Takes back the latest store to that address. */
void memory_pop(const struct store *store);
void memory_choices(uint64_t address, const struct knowledge *known, struct choices *choices);

/* Adds what a load of that store shows. */
void learn_from(struct knowledge *known, const struct store *store);
void learn_all(struct knowledge *known, const struct knowledge *more);

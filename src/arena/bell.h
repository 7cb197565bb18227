/* Sleeping until another rank posts. Posting costs no system call unless someone sleeps on it. */
#pragma once

#include "arena/arena.h"
#include "base/ranks.h"

/* A sleeper takes a ticket, looks once more at what it waits for, and only then sleeps. */
uint32_t bell_ticket(struct arena *arena, uint64_t ranks);
void bell_sleep(struct arena *arena, uint32_t ticket, uint64_t ranks, int64_t deadline);

void bell_wake(struct arena *arena, uint64_t ranks);

/* Wakes those who sleep on this rank, its own threads among them. What they wait for must have
 * been stored with sequential consistency. */
static inline void bell_ring(struct arena *arena) {
    if (has_rank(atomic_load(&arena->header->slept_on), arena->rank))
        bell_wake(arena, rank_bit(arena->rank));
}

static inline void bell_ring_everyone(struct arena *arena) {
    bell_wake(arena, UINT64_MAX);
}

static inline void arena_post(struct arena *arena, counter *word, uint32_t value) {
    atomic_store(word, value);
    bell_ring(arena);
}

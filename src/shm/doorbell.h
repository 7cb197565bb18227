/* Sleeping until another rank posts. Posting costs no system call unless someone sleeps on it.
 * Ranks are given by their rank_bit, so a sleeper may be woken for another rank than its own. */
#pragma once

#include "shm/arena.h"

/* A sleeper takes a ticket, looks once more at what it waits for, and only then sleeps. */
uint32_t arena_prepare_to_sleep(struct arena *arena, uint64_t ranks);
void arena_sleep(struct arena *arena, uint32_t epoch, uint64_t ranks, int64_t deadline);

void arena_wake(struct arena *arena, uint64_t ranks);

/* Wakes those who sleep on that rank. What they wait for must have been stored with sequential
 * consistency. */
static inline void arena_ring_for(struct arena *arena, int rank) {
    if (atomic_load(&arena->globals->slept_on) & rank_bit(rank))
        arena_wake(arena, rank_bit(rank));
}

/* A rank's own threads always sleep on it. */
static inline void arena_ring(struct arena *arena) {
    arena_ring_for(arena, arena->rank);
}

static inline void arena_ring_all(struct arena *arena) {
    arena_wake(arena, UINT64_MAX);
}

static inline void arena_signal(struct arena *arena, counter *word, uint32_t value) {
    atomic_store(word, value);
    arena_ring(arena);
}

/* The doorbell lets a thread sleep until another rank signals. A signal costs a system call only
 * if someone sleeps on it. Sets of ranks are rank_bits, so a sleeper may be woken needlessly. */
#pragma once

#include "shm/arena.h"

/* A thread gets the futex epoch from this function, looks once more at what it waits for, and
 * only then sleeps. So no signal is lost. */
uint32_t arena_prepare_to_sleep(struct arena *arena, uint64_t ranks);
void arena_sleep(struct arena *arena, uint32_t epoch, uint64_t ranks, int64_t deadline);

void arena_wake(struct arena *arena, uint64_t ranks);

/* Wakes the threads that sleep on that rank. What they wait for must have been stored with
 * sequential consistency. */
static inline void arena_ring_for(struct arena *arena, int rank) {
    if (atomic_load(&arena->globals->slept_on) & rank_bit(rank))
        arena_wake(arena, rank_bit(rank));
}

/* Wakes this rank's own threads too, as they always sleep on it. */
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

/* Signals without waiting for the word's cache line. That may miss a thread which is just falling
 * asleep, so arena_flush_signals must follow. Only the polling thread may call these two. */
static inline void arena_post_signal(struct arena *arena, counter *word, uint32_t value) {
    atomic_store_explicit(word, value, memory_order_release);
    /* A wake orders the store too, and a second one would only disturb those that sleep again. */
    arena->owes_flush = !(atomic_load(&arena->globals->slept_on) & rank_bit(arena->rank));
    if (!arena->owes_flush)
        arena_wake(arena, rank_bit(arena->rank));
}

static inline void arena_flush_signals(struct arena *arena) {
    if (!arena->owes_flush)
        return;
    arena->owes_flush = false;
    __sync_synchronize(); /* ThreadSanitizer refuses C11's fence */
    arena_ring(arena);
}

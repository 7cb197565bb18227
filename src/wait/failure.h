/* A communicator's first failure. It is written into the arena, so it reaches every rank, and it is
 * never cleared. */
#pragma once

#include "shm/arena.h"

/* Fails the communicator with the thread's latest error, unless it has failed already. */
void arena_fail(struct arena *arena, ferry_result result);
/* Like arena_fail, but prefixes the message with this rank, and returns arena_failure(). A rank
 * that cannot make a call must fail the communicator, or its next call would be paired with this
 * one of its peers. */
ferry_result arena_fail_here(struct arena *arena, ferry_result result);
/* Fails the communicator with a failure that another host has reported. */
void arena_adopt_failure(struct arena *arena, ferry_result result, const char *message);

/* Returns the communicator's failure, or FERRY_OK, and makes its message the thread's latest. */
ferry_result arena_failure(struct arena *arena);

/* Copies the failure to private memory and to the status page. Only arena_has_failed calls it. */
void arena_note_failure(struct arena *arena, uint32_t first_to_fail);

static inline bool arena_has_failed(struct arena *arena) {
    if (atomic_load(&arena->first_to_fail))
        return true;
    uint32_t first = atomic_load(&arena->globals->first_to_fail);
    if (first)
        arena_note_failure(arena, first);
    return first != 0;
}

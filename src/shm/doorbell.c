#include "shm/doorbell.h"

#include "base/thread.h"

static uint32_t futex_bits(uint64_t ranks) {
    return (uint32_t)(ranks | ranks >> 32);
}

uint32_t arena_prepare_to_sleep(struct arena *arena, uint64_t ranks) {
    uint32_t epoch = atomic_load(&arena->globals->doorbell);
    atomic_fetch_or(&arena->globals->slept_on, ranks);
    return epoch;
}

void arena_sleep(struct arena *arena, uint32_t epoch, uint64_t ranks, int64_t deadline) {
    futex_sleep(&arena->globals->doorbell, epoch, futex_bits(ranks), deadline);
}

void arena_wake(struct arena *arena, uint64_t ranks) {
    atomic_fetch_and(&arena->globals->slept_on, ~ranks);
    atomic_fetch_add(&arena->globals->doorbell, 1);
    futex_wake(&arena->globals->doorbell, futex_bits(ranks));
}

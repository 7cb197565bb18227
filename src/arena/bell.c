#include "arena/bell.h"

#include "base/thread.h"

static uint32_t futex_bits(uint64_t ranks) {
    return (uint32_t)(ranks | ranks >> 32);
}

uint32_t bell_ticket(struct arena *arena, uint64_t ranks) {
    uint32_t ticket = atomic_load(&arena->header->bell);
    atomic_fetch_or(&arena->header->slept_on, ranks);
    return ticket;
}

void bell_sleep(struct arena *arena, uint32_t ticket, uint64_t ranks, int64_t deadline) {
    futex_sleep(&arena->header->bell, ticket, futex_bits(ranks), deadline);
}

void bell_wake(struct arena *arena, uint64_t ranks) {
    atomic_fetch_and(&arena->header->slept_on, ~ranks);
    atomic_fetch_add(&arena->header->bell, 1);
    futex_wake(&arena->header->bell, futex_bits(ranks));
}

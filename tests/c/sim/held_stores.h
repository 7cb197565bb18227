/* A block's stores to host memory that are still on their way. They land in any order, but for
 * those to one address. */
#pragma once

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

struct held_stores {
    pthread_mutex_t lock;
    uint64_t random;
    int count;
    struct store {
        _Atomic uint64_t *address;
        uint64_t value;
        bool is_signal; /* ThreadSanitizer must see it as a release */
    } at[16];
};

static inline void store_land(struct store store) {
    if (store.is_signal)
        atomic_store_explicit(store.address, store.value, memory_order_release);
    else
        atomic_store_explicit(store.address, store.value, memory_order_relaxed);
}

/* Lands the store now, or holds it back. */
void held_stores_add(struct held_stores *held, struct store store);
void held_stores_land(struct held_stores *held);

/* A reference count that knows how to free its owner, so that a lower layer can keep it alive. */
#pragma once

#include <stdatomic.h>

struct refcount {
    atomic_int count;
    void (*free_owner)(struct refcount *refcount);
};

static inline void refcount_retain(struct refcount *refcount) {
    atomic_fetch_add(&refcount->count, 1);
}

static inline void refcount_release(struct refcount *refcount) {
    if (atomic_fetch_sub(&refcount->count, 1) == 1)
        refcount->free_owner(refcount);
}

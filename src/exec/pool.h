/* The thread pool helps with large reductions and copies. Its threads never call a driver. */
#pragma once

#include "base/numbers.h"

#include <stdbool.h>

/* Handing work over costs about as much as processing this. */
#define MIN_SHARED_BYTES (32 * KIB)

typedef void pool_work(const void *context, size_t begin, size_t end);

void pool_share(int threads, pool_work *work, const void *context, size_t bytes);

static inline bool pool_would_share(int threads, size_t bytes) {
    return threads > 1 && bytes >= MIN_SHARED_BYTES;
}

/* Runs `work` over the range from 0 to `bytes`, in parts that start on cache lines, on up to
 * `threads` threads including the caller's. It never waits for a worker that has not begun. */
static inline void pool_run(int threads, pool_work *work, const void *context, size_t bytes) {
    if (pool_would_share(threads, bytes))
        pool_share(threads, work, context, bytes);
    else
        work(context, 0, bytes);
}

void pool_forget_after_fork(void);

/* The summing threads, which help with large sums and copies. They never call a driver. */
#pragma once

#include <stddef.h>

typedef void pool_work(const void *context, size_t begin, size_t end);

/* Runs `work` over the range from 0 to `bytes`, in parts that start on cache lines, on up to
 * `threads` threads including the caller's. It never waits for a helper that has not begun its
 * part. */
void pool_run(int threads, pool_work *work, const void *context, size_t bytes);

void pool_forget_after_fork(void);

/* The thread pool helps with large reductions and copies. Its threads never call a driver. */
#pragma once

#include <stddef.h>

typedef void pool_work(const void *context, size_t begin, size_t end);

/* Runs `work` over the range from 0 to `bytes`, in parts that start on cache lines, on up to
 * `threads` threads including the caller's. It never waits for a worker that has not begun. */
void pool_run(int threads, pool_work *work, const void *context, size_t bytes);

void pool_forget_after_fork(void);

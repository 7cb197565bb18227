/* Keeps data that this core will not read again out of its caches. */
#pragma once

#include "base/numbers.h"

/* A smaller output is written normally, as it may still be in cache when the program reads it. */
#define MIN_UNCACHED_BYTES (8 * MIB)

/* Copies with non-temporal stores. An ordinary store would first read its line from DRAM, and would
 * evict the slots from the cache. */
void uncached_copy(void *to, const void *from, size_t bytes);
/* Makes this thread's uncached copies visible to other threads. */
void uncached_fence(void);

/* Moves these lines to the cache that all cores share. It is a hint, which processors without
 * CLDEMOTE ignore. */
void uncached_demote(void *start, size_t bytes);

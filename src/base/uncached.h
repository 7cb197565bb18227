/* Keeps data that this core will not read again out of its caches. */
#pragma once

#include "base/numbers.h"

/* A smaller output may still be in cache when its user reads it. */
#define LEAST_UNCACHED_BYTES (8 * MIB)

/* An ordinary store reads its line from DRAM, and later evicts the slots; this does neither. */
void uncached_copy(void *to, const void *from, size_t bytes);
/* Other threads are sure to see this thread's copies only after this. */
void uncached_fence(void);

/* Moves these lines to the cache that all cores share. It is a hint, which processors without
 * CLDEMOTE ignore. */
void uncached_demote(void *start, size_t bytes);

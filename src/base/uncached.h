/* Copying to memory that is too large to stay in cache. An ordinary store reads its line from DRAM
 * first, and later evicts the slots; these do neither. */
#pragma once

#include "base/numbers.h"

/* A smaller output may still be in cache when its user reads it. */
#define LEAST_UNCACHED_BYTES (8 * MIB)

void uncached_copy(void *to, const void *from, size_t bytes);
/* Other threads are sure to see this thread's copies only after this. */
void uncached_fence(void);

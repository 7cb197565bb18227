/* The defaults that depend on the machine: the number of threads, the sizes of chunks, and where
 * threads run. They follow from the cores that each rank has written into the arena. */
#pragma once

#include "shm/arena.h"

/* Returns the whole cores that the rank has to itself, within its affinity and its cgroup's quota.
 */
int tuning_cores(const struct arena *arena, int rank);
/* Returns how many threads reduce for a rank with so many cores, the polling thread included. */
int tuning_threads(int cores);
/* Returns the limits for plans. All ranks of a host get the same. */
struct limits tuning_limits(const struct arena *arena);
/* Finds the cores near a card for this rank's threads. Returns false if those are too few. */
bool tuning_cores_near(const struct arena *arena, const struct numa_home *home, int threads,
                       cpu_set_t *near);

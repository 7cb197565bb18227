/* The defaults that depend on the machine: threads, chunks, and where threads run. */
#pragma once

#include "base/numa.h"
#include "shm/arena.h"

/* Whole cores for that rank, within its affinity and its cgroup's quota. */
int tuning_cores(const struct arena *arena, int rank);
/* Summing threads for a rank with so many cores, the one that makes the passes among them. */
int tuning_threads(int cores);
/* The same on every rank. */
size_t tuning_host_chunk_bytes(const struct arena *arena);
/* The cores near a card for this rank's threads. False if they would be crowded there. */
bool tuning_cores_near(const struct arena *arena, const struct numa_home *home, int threads,
                       cpu_set_t *near);

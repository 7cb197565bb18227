#include "engine/tuning.h"

/* Above this, a thread's part gains nothing from being larger. */
#define MOST_BYTES_A_THREAD (256 * KIB)
#define LEAST_BYTES_A_THREAD (64 * KIB)
/* Between hosts, the cost of each message counts for more than the cache. */
#define NETWORK_SHARD_BYTES (256 * KIB)
enum { MOST_AUTOMATIC_THREADS = 8 };

/* Of `cores`, for one of the ranks that may run on any of them. */
static int shard_of(const struct arena *arena, const cpu_set_t *cores) {
    int rivals = arena->neighbours;
    FOR_EACH_RANK (rank, arena->topology.here) {
        cpu_set_t common;
        CPU_AND(&common, &arena->blocks[rank].cores.allowed, cores);
        rivals += CPU_COUNT(&common) > 0;
    }
    return CPU_COUNT(cores) / MAX(rivals, 1);
}

int tuning_cores(const struct arena *arena, int rank) {
    const struct cores *cores = &arena->blocks[rank].cores;
    int by_affinity = shard_of(arena, &cores->allowed);
    return MIN(by_affinity, cores->quota / count_ranks(arena->topology.here));
}

/* One core stays with the caller. */
int tuning_threads(int cores) {
    return CLAMP(cores - 1, 1, MOST_AUTOMATIC_THREADS);
}

/* A thread's part of the input, of the output and of two slots should fit its cache. All ranks must
 * cut calls alike, so this goes by rank 0. */
size_t tuning_host_chunk_bytes(const struct arena *arena) {
    if (arena->topology.hosts > 1)
        return MIN(NETWORK_SHARD_BYTES * (size_t)MAX(arena->size, 3), arena->slot_bytes);
    size_t fits = round_down(arena->blocks[0].cores.cache_bytes / 4, 4 * KIB);
    size_t each =
        fits ? CLAMP(fits, LEAST_BYTES_A_THREAD, MOST_BYTES_A_THREAD) : MOST_BYTES_A_THREAD;
    size_t chunk_bytes = each * (size_t)tuning_threads(tuning_cores(arena, 0));
    return MIN(chunk_bytes, arena->slot_bytes);
}

/* Every rank's card may be on the same node. */
bool tuning_cores_near(const struct arena *arena, const struct numa_home *home, int threads,
                       cpu_set_t *near) {
    CPU_AND(near, &home->cores, &arena_own_block(arena)->cores.allowed);
    return shard_of(arena, near) >= threads;
}

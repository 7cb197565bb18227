#include "shm/tuning.h"

/* A thread's part of a chunk gains nothing from being larger than this. */
#define MAX_BYTES_A_THREAD (256 * KIB)
#define MIN_BYTES_A_THREAD (64 * KIB)
/* Between hosts, the cost of each message counts for more than the cache. */
#define NETWORK_SHARD_BYTES (256 * KIB)
/* A receiver finds a message's chunk of this size still in cache. */
#define MAX_HOST_MESSAGE_CHUNK (128 * KIB)
/* One chunk for each peer adds up to this at most, so that memory grows with the number of ranks
 * and not with the number of pairs. */
#define HOST_MESSAGE_CHUNKS_BYTES MIB
enum { MAX_AUTOMATIC_THREADS = 8 };

/* Divides `cores` among the ranks that may run on any of them. */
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
    return CLAMP(cores - 1, 1, MAX_AUTOMATIC_THREADS);
}

/* A thread's part of the input, of the output and of two slots should fit its cache. All ranks must
 * cut calls alike, so this goes by rank 0. */
static size_t host_chunk_bytes(const struct arena *arena) {
    if (arena->topology.hosts > 1)
        return MIN(NETWORK_SHARD_BYTES * (size_t)MAX(arena->size, 3), arena->slot_bytes);
    size_t fits = round_down(arena->blocks[0].cores.cache_bytes / 4, 4 * KIB);
    size_t each = fits ? CLAMP(fits, MIN_BYTES_A_THREAD, MAX_BYTES_A_THREAD) : MAX_BYTES_A_THREAD;
    size_t chunk_bytes = each * (size_t)tuning_threads(tuning_cores(arena, 0));
    return MIN(chunk_bytes, arena->slot_bytes);
}

struct limits tuning_limits(const struct arena *arena) {
    size_t local_ranks = (size_t)count_ranks(arena->topology.here);
    size_t message_chunk =
        MIN(round_down(HOST_MESSAGE_CHUNKS_BYTES / local_ranks, 4 * KIB), MAX_HOST_MESSAGE_CHUNK);
    struct limits limits = {
        .slot_bytes = arena->slot_bytes,
        .recv_buffer_bytes = arena->recv_buffer_bytes,
        .slot_count = SLOT_COUNT,
        /* Only slots have checksums. */
        .inline_bytes = arena->checksums ? 0 : sizeof arena->headers->data,
        .header_count = HEADER_COUNT,
        .host_chunk_bytes = host_chunk_bytes(arena),
        .pair_slot_bytes = arena->pair_slot_bytes,
        .pair_slot_count = PAIR_SLOT_COUNT,
        .pair_host_chunk_bytes = MIN(message_chunk, arena->pair_slot_bytes),
        .kernel_blocks = arena->kernel_blocks,
        .path = arena->path,
        .steps_large_ops = arena->path == PATH_STEPPED,
        .verifies = arena->checksums != NULL,
    };
    limits.max_block_bytes = plan_max_block_bytes(&limits, &arena->topology);
    return limits;
}

/* Assume the worst: that every rank's card is on the same node. */
bool tuning_cores_near(const struct arena *arena, const struct numa_home *home, int threads,
                       cpu_set_t *near) {
    CPU_AND(near, &home->cores, &arena_own_block(arena)->cores.allowed);
    return shard_of(arena, near) >= threads;
}

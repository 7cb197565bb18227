#include "shm/arena.h"

#include "base/process_state.h"
#include "base/shared_file.h"
#include "plan/kernel.h"
#include "shm/doorbell.h"
#include "shm/liveness.h"

#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

/* A heartbeat normally comes several times in this period. */
#define LONG_SILENCE (750 * MILLISECOND)

/* Regions that are pinned separately must not share a page, and this is the largest page size. */
#define PART_ALIGNMENT (64 * KIB)

struct offsets {
    size_t slot_bytes, recv_buffer_bytes, pair_slot_bytes;
    size_t blocks, slots, recv_buffers, headers, pairs, pair_slots, checksums;
    int kernel_blocks;
    size_t kernel_mailbox_bytes, kernel_pair_bytes, kernel_mailboxes, kernel_pairs, end;
};

static struct offsets lay_out(const struct topology *topology, struct agreed_config config) {
    size_t ranks = (size_t)topology->size,
           local_ranks = (size_t)topology_host_size(topology, topology->host);
    size_t slot_bytes = MAX(config.slot_bytes, round_up(ranks * CACHE_LINE, 4 * KIB));
    size_t pairs = ranks * ranks * CHANNEL_KINDS;
    struct offsets at = {slot_bytes,
                         .recv_buffer_bytes = plan_recv_buffer_bytes(topology, slot_bytes)};
    /* A rank's plain channels together are about as large as its slots. Smaller ones would save
     * memory, but a card's link loses much of its rate on copies under 2 MiB. */
    at.pair_slot_bytes = round_up(slot_bytes / 2 / MAX(ranks, 2), PART_ALIGNMENT / PAIR_SLOT_COUNT);
    at.blocks = sizeof(struct arena_globals);
    at.slots = round_up(at.blocks + ranks * sizeof(struct rank_block), PART_ALIGNMENT);
    at.recv_buffers = round_up(at.slots + local_ranks * SLOT_COUNT * slot_bytes, PART_ALIGNMENT);
    at.headers = round_up(at.recv_buffers + SLOT_COUNT * at.recv_buffer_bytes, PART_ALIGNMENT);
    at.pairs = at.headers + ranks * HEADER_COUNT * sizeof(struct header);
    at.pair_slots = round_up(at.pairs + pairs * sizeof(struct pair), PART_ALIGNMENT);
    at.checksums = at.pair_slots + pairs * PAIR_SLOT_COUNT * at.pair_slot_bytes;
    at.end =
        at.checksums + (config.verifies ? at.checksums / CACHE_LINE * sizeof(struct checksum) : 0);
    at.kernel_blocks = config.path == PATH_COPY ? 0 : kernel_blocks_for(topology, slot_bytes);
    if (!at.kernel_blocks)
        return at;
    at.kernel_mailbox_bytes = round_up(kernel_mailbox_bytes(at.kernel_blocks), PART_ALIGNMENT);
    at.kernel_pair_bytes =
        round_up(kernel_pair_bytes(at.kernel_blocks, topology->size), PART_ALIGNMENT);
    at.kernel_mailboxes = round_up(at.end, PART_ALIGNMENT);
    at.kernel_pairs = at.kernel_mailboxes + 2 * ranks * at.kernel_mailbox_bytes;
    at.end = at.kernel_pairs + ranks * ranks * at.kernel_pair_bytes;
    return at;
}

ferry_result arena_create_file(const struct topology *topology, struct agreed_config config,
                               int *fd) {
    return shared_file_create("ferry-arena", "the arena", lay_out(topology, config).end, 0, fd);
}

static ferry_result map(struct arena *arena) {
    struct stat status;
    if (fstat(arena->fd, &status) != 0 || (size_t)status.st_size != arena->bytes)
        return fail(FERRY_MISMATCH, "the arena that it was sent has the wrong size");
    return shared_file_map(arena->fd, "the arena", arena->bytes, (void **)&arena->base);
}

static void zero_counters(struct rank_block *block) {
    for (size_t i = 0; i < COUNT_OF(block->counters); i++)
        atomic_store(&block->counters[i].word, counter_word(0));
    for (size_t i = 0; i < COUNT_OF(block->gates); i++)
        atomic_store(&block->gates[i].word, counter_word(0));
}

ferry_result arena_open(struct arena *arena, int fd, int rank, const struct topology *topology,
                        struct agreed_config config) {
    struct offsets at = lay_out(topology, config);
    *arena = (struct arena){.rank = rank,
                            .size = topology->size,
                            .fd = fd,
                            .bytes = at.end,
                            .slot_bytes = at.slot_bytes,
                            .recv_buffer_bytes = at.recv_buffer_bytes,
                            .pair_slot_bytes = at.pair_slot_bytes,
                            .kernel_mailbox_bytes = at.kernel_mailbox_bytes,
                            .kernel_pair_bytes = at.kernel_pair_bytes,
                            .kernel_blocks = at.kernel_blocks,
                            .path = config.path,
                            .topology = *topology};
    TRY(liveness_lock(fd, rank));
    ferry_result result = map(arena);
    if (result != FERRY_OK) {
        liveness_unlock(fd);
        return result;
    }
    arena->globals = (struct arena_globals *)arena->base;
    arena->blocks = (struct rank_block *)(arena->base + at.blocks);
    arena->slots = arena->base + at.slots;
    arena->recv_buffers = arena->base + at.recv_buffers;
    arena->headers = (struct header *)(arena->base + at.headers);
    arena->pairs = (struct pair *)(arena->base + at.pairs);
    arena->pair_slots = arena->base + at.pair_slots;
    arena->checksums = config.verifies ? (struct checksum *)(arena->base + at.checksums) : NULL;
    arena->kernel_mailboxes = arena->base + at.kernel_mailboxes;
    arena->kernel_pairs = arena->base + at.kernel_pairs;

    for (int each = 0; each < topology->size; each++)
        if (topology_relay(topology, topology->host, each) == rank)
            zero_counters(&arena->blocks[each]);
    struct rank_block *own = arena_own_block(arena);
    own->pid = getpid();
    own->pid_namespace = own_pid_namespace();
    cores_survey("", &own->cores);
    return FERRY_OK;
}

void arena_set_state(struct arena *arena, enum rank_state state) {
    atomic_store(&arena_own_block(arena)->state, state);
    arena_ring(arena);
}

void arena_close(struct arena *arena) {
    if (!arena->base)
        return;
    munmap(arena->base, arena->bytes);
    liveness_unlock(arena->fd);
    arena->base = NULL;
}

/* The bytes that this reads are not used, so a race is harmless. */
__attribute__((no_sanitize("thread"))) static void touch_pages(const void *part, size_t bytes) {
    for (size_t at = 0; at < bytes; at += 4 * KIB)
        (void)((const volatile char *)part)[at];
}

void arena_populate(const struct arena *arena, void *part, size_t bytes,
                    const struct numa_home *home) {
    /* This has an effect only where the machine allows huge pages for shared memory. */
    madvise(part, bytes, MADV_HUGEPAGE);
    bool prefers = numa_prefer(home);
    /* Touch this rank's slots first, before a peer places them near its own device. */
    if (part == arena->base)
        touch_pages(arena_slots(arena, arena->rank), SLOT_COUNT * arena->slot_bytes);
    touch_pages(part, bytes);
    if (prefers)
        numa_end_preference();
}

enum rank_state arena_rank_state(const struct arena *arena, int rank) {
    return topology_is_here(&arena->topology, rank) ? atomic_load(&arena->blocks[rank].state)
                                                    : atomic_load(&arena->remote_ranks[rank].state);
}

bool arena_has_departed(const struct arena *arena, int rank) {
    return arena_rank_state(arena, rank) == RANK_LEFT ||
           (topology_is_here(&arena->topology, rank)
                ? !liveness_is_locked(arena->fd, rank)
                : atomic_load(&arena->remote_ranks[rank].connection) != CONNECTION_OPEN);
}

static bool is_silent(const struct arena *arena, int rank) {
    int64_t heard_at = atomic_load(&arena->blocks[rank].heard_at);
    return heard_at && heard_at < clock_now() - LONG_SILENCE;
}

static bool is_stopped_here(const struct arena *arena, int rank) {
    if (rank == arena->rank)
        return false;
    int pid = liveness_pid(arena->fd, rank);
    return pid ? process_is_stopped(pid)
               : is_silent(arena, rank) && !arena_has_departed(arena, rank);
}

/* A remote rank's heartbeats come by way of its relay rank, so a silence may be the relay's. */
bool arena_is_stopped(const struct arena *arena, int rank) {
    if (topology_is_here(&arena->topology, rank))
        return is_stopped_here(arena, rank);
    int relay = topology_relay(&arena->topology, arena->topology.host, rank);
    return atomic_load(&arena->remote_ranks[rank].silent_seconds) ||
           (is_silent(arena, rank) && (relay == arena->rank || !(arena_has_departed(arena, relay) ||
                                                                 is_stopped_here(arena, relay))));
}

const char *arena_departure_word(const struct arena *arena, int rank) {
    if (arena_rank_state(arena, rank) != RANK_ACTIVE)
        return "left";
    return atomic_load(&arena->remote_ranks[rank].connection) == CONNECTION_LOST ? "was cut off"
                                                                                 : "ended";
}

void text_add_process(struct text *text, const struct arena *arena, int rank) {
    const struct rank_block *block = &arena->blocks[rank];
    text_add(text, "rank %d (pid %d", global_rank(arena->rank_map, rank), block->pid);
    if (arena->topology.hosts > 1)
        text_add(text, " on %.*s", (int)sizeof block->host, block->host);
    text_add(text, ")");
}

/* The arena is the shared memory of one communicator on one host: a sparse memfd that the ranks on
 * that host map. struct arena is one rank's view of it. */
#pragma once

#include "base/numa.h"
#include "base/topology.h"
#include "shm/layout.h"

/* The settings that the ranks agree on at start-up. */
struct agreed_config {
    size_t slot_bytes; /* rank 0's */
    bool verifies;     /* if any rank asks for it */
    enum path path;    /* rank 0's */
};

enum connection_state { CONNECTION_OPEN, CONNECTION_CLOSED, CONNECTION_LOST };

/* What this rank has heard of a rank on another host. */
struct remote_rank {
    _Atomic uint8_t state;
    _Atomic uint8_t connection;
    _Atomic uint32_t silent_seconds; /* for which its host has not answered; 0 while it does */
};

struct arena {
    int rank, size;
    int fd;
    char *base;
    size_t bytes;
    size_t slot_bytes, recv_buffer_bytes, pair_slot_bytes;
    /* These point into the mapping, in this order. */
    struct arena_globals *globals;
    struct rank_block *blocks;
    char *slots, *recv_buffers;
    struct header *headers;
    struct pair *pairs;
    char *pair_slots;
    struct checksum *checksums; /* NULL without FERRY_VERIFY */
    char *kernel_mailboxes, *kernel_pairs;
    size_t kernel_mailbox_bytes, kernel_pair_bytes;
    int kernel_blocks; /* 0 if there are no channels for kernels */
    enum path path;

    /* The communicator sets these once the arena is open. */
    const struct rank_map *rank_map;
    struct status_entry *status_entry;
    /* With several hosts, this passes on a failure that arose here. Any thread may call it. */
    void (*tell_hosts)(void *context, ferry_result result, const char *message);
    void *tell_context;

    bool owes_flush; /* see arena_post_signal */
    atomic_bool is_failing;
    _Atomic uint32_t first_to_fail; /* a copy of the shared word, which no peer can clear */

    struct topology topology;
    int neighbours; /* ranks of other hosts that run on this machine, as in containers */
    struct remote_rank remote_ranks[FERRY_MAX_RANKS];
};

ferry_result arena_create_file(const struct topology *topology, struct agreed_config config,
                               int *fd);
/* Maps the file and takes this rank's liveness lock. Takes `fd` over, also if it fails. */
ferry_result arena_open(struct arena *arena, int fd, int rank, const struct topology *topology,
                        struct agreed_config config);
void arena_set_state(struct arena *arena, enum rank_state state);
void arena_close(struct arena *arena);

/* Allocates a range's pages now, near the device, so that memory use is flat from a device's first
 * op on. Not all pinning does that. It only reads, since peers may be using the range. */
void arena_populate(const struct arena *arena, void *part, size_t bytes,
                    const struct numa_home *home);

/* ---- Other ranks ---- */

enum rank_state arena_rank_state(const struct arena *arena, int rank);
/* Returns whether the rank has left or died. */
bool arena_has_departed(const struct arena *arena, int rank);
/* Returns whether a signal or a debugger has stopped the rank, or if it is remote, may have. */
bool arena_is_stopped(const struct arena *arena, int rank);
/* Returns "left", "ended" or "was cut off", for a rank that has departed. */
const char *arena_departure_word(const struct arena *arena, int rank);
/* Adds "rank 1 (pid 4242)", with the rank's host if there are several. */
void text_add_process(struct text *text, const struct arena *arena, int rank);

/* ---- Addresses ---- */

static inline int arena_global_rank(const struct arena *arena) {
    return global_rank(arena->rank_map, arena->rank);
}

static inline struct rank_block *arena_own_block(const struct arena *arena) {
    return &arena->blocks[arena->rank];
}

static inline char *arena_slots(const struct arena *arena, int rank) {
    return arena->slots +
           (size_t)arena->topology.local_rank_of[rank] * SLOT_COUNT * arena->slot_bytes;
}

static inline struct checksum *arena_checksum(const struct arena *arena, const void *place) {
    return &arena->checksums[(size_t)((const char *)place - arena->base) / CACHE_LINE];
}

static inline struct header *arena_header(const struct arena *arena, int rank, int64_t sequence) {
    return &arena->headers[(size_t)rank * HEADER_COUNT + (size_t)sequence % HEADER_COUNT];
}

static inline size_t arena_pair_number(const struct arena *arena, int sender, int receiver,
                                       enum channel_kind kind) {
    return (size_t)(sender * arena->size + receiver) * CHANNEL_KINDS + kind;
}

static inline struct pair *arena_pair(const struct arena *arena, int sender, int receiver,
                                      enum channel_kind kind) {
    return &arena->pairs[arena_pair_number(arena, sender, receiver, kind)];
}

static inline char *arena_pair_slots(const struct arena *arena, size_t pair_number) {
    return arena->pair_slots + pair_number * PAIR_SLOT_COUNT * arena->pair_slot_bytes;
}

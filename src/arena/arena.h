/* The shared memory of one communicator: a sparse memfd that every rank maps. */
#pragma once

#include "arena/layout.h"

struct arena {
    int rank, size;
    int fd;
    char *base;
    size_t bytes;
    size_t slot_bytes, pipe_slot_bytes;
    /* The header, the blocks and the slots are one range, which a GPU pins. */
    struct arena_header *header;
    struct rank_block *blocks;
    char *slots;
    struct letter *letters;
    struct pipe *pipes;
    char *pipe_slots;
};

ferry_result arena_create_file(int size, size_t slot_bytes, int *fd);
/* Maps the file and takes this rank's place in it. Owns `fd` from here on, also if it fails. */
ferry_result arena_open(struct arena *arena, int fd, int rank, int size, size_t slot_bytes);
void arena_set_standing(struct arena *arena, enum standing standing);
void arena_close(struct arena *arena);

/* Gives a part its pages now, as not all pinning does, so that memory is flat from a device's first
 * call on. It only reads, since peers may be using the part. */
void arena_populate(const void *part, size_t bytes);

/* Those of `ranks` that have left or died. */
uint64_t arena_departed(const struct arena *arena, uint64_t ranks);

/* Makes the thread's latest error the communicator's, unless it has one already. */
void arena_fail(struct arena *arena, ferry_result result);
/* The same for a message that does not yet say which rank it is about, and then gives
 * arena_failure. A rank that cannot make a call must come here: if it merely skipped the call, its
 * next one would be paired with this one of its peers. */
ferry_result arena_fail_here(struct arena *arena, ferry_result result);
/* The communicator's failure, with its message made the thread's latest, or FERRY_OK. */
ferry_result arena_failure(const struct arena *arena);

static inline bool arena_has_failed(const struct arena *arena) {
    return atomic_load(&arena->header->first_to_fail) != 0;
}

static inline struct rank_block *arena_own_block(const struct arena *arena) {
    return &arena->blocks[arena->rank];
}

static inline char *arena_slots(const struct arena *arena, int rank) {
    return arena->slots + (size_t)rank * SLOT_COUNT * arena->slot_bytes;
}

static inline size_t arena_collective_bytes(const struct arena *arena) {
    return (size_t)((char *)arena->letters - arena->base);
}

static inline struct letter *arena_letter(const struct arena *arena, int rank, int64_t sequence) {
    return &arena->letters[(size_t)rank * LETTER_COUNT + (size_t)sequence % LETTER_COUNT];
}

static inline size_t arena_pipe_number(const struct arena *arena, int sender, int receiver,
                                       enum pipe_kind kind) {
    return (size_t)(sender * arena->size + receiver) * PIPE_KIND_COUNT + kind;
}

static inline char *arena_pipe_slots(const struct arena *arena, size_t pipe_number) {
    return arena->pipe_slots + pipe_number * PIPE_SLOT_COUNT * arena->pipe_slot_bytes;
}

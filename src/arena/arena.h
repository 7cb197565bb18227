/* The shared memory of one communicator on one host: a sparse memfd that its ranks there map. */
#pragma once

#include "arena/board.h"
#include "arena/layout.h"
#include "base/numa.h"
#include "base/spread.h"

/* What the ranks agree on at start-up. */
struct terms {
    size_t slot_bytes; /* rank 0's */
    bool verifies;     /* if any rank asks for it */
};

enum fate { FATE_LIVES, FATE_ENDED, FATE_CUT_OFF };

/* What this rank has heard of one on another host. */
struct hearsay {
    _Atomic uint8_t standing;
    _Atomic uint8_t fate;
};

struct arena {
    int rank, size;
    int fd;
    char *base;
    size_t bytes;
    size_t slot_bytes, dock_bytes, pipe_slot_bytes;
    /* The header, the blocks, the slots and the docks are one range, which a GPU pins. */
    struct arena_header *header;
    struct rank_block *blocks;
    char *slots, *docks;
    struct letter *letters;
    struct pipe *pipes;
    char *pipe_slots;
    struct seal *seals; /* NULL unless it verifies */

    /* Set by the owner once it is open. */
    const struct group *group;
    struct notice *notice;
    /* With several hosts: passes on a failure that arose on this rank. Any thread may call it. */
    void (*tell_hosts)(void *context, ferry_result result, const char *message);
    void *tell_context;

    atomic_bool is_failing;
    _Atomic uint32_t first_to_fail; /* the header's, kept where no peer can clear it */

    struct spread spread;
    int neighbours; /* ranks of other hosts on this machine, as in containers */
    struct hearsay hearsay[FERRY_MAX_RANKS];
};

ferry_result arena_create_file(const struct spread *spread, struct terms terms, int *fd);
/* Maps the file and takes this rank's place in it. Owns `fd` from here on, also if it fails. */
ferry_result arena_open(struct arena *arena, int fd, int rank, const struct spread *spread,
                        struct terms terms);
void arena_set_standing(struct arena *arena, enum standing standing);
void arena_close(struct arena *arena);

/* Gives a part its pages now, as not all pinning does, so that memory is flat from a device's first
 * call on. Those that it lacks come from near the device. It only reads, since peers may be using
 * the part. */
void arena_populate(const struct arena *arena, void *part, size_t bytes,
                    const struct numa_home *home);

/* These two are for ranks other than this one. */
enum standing arena_standing(const struct arena *arena, int rank);
/* Whether it has left or died. */
bool arena_has_departed(const struct arena *arena, int rank);

/* For one that has: "left", "ended" or "was cut off". */
const char *arena_departure_word(const struct arena *arena, int rank);

/* "rank 1 (pid 4242)", with its host if there are several. */
void text_add_process(struct text *text, const struct arena *arena, int rank);

/* Makes the thread's latest error the communicator's, unless it has one already. */
void arena_fail(struct arena *arena, ferry_result result);
/* The same for a message that does not yet say which rank it is about, and then gives
 * arena_failure. A rank that cannot make a call must come here: if it merely skipped the call, its
 * next one would be paired with this one of its peers. */
ferry_result arena_fail_here(struct arena *arena, ferry_result result);
/* For a failure that another host has reported, in its words. */
void arena_adopt_failure(struct arena *arena, ferry_result result, const char *message);
/* The communicator's failure, with its message made the thread's latest, or FERRY_OK. */
ferry_result arena_failure(struct arena *arena);
void arena_note_failure(struct arena *arena, uint32_t first_to_fail);

static inline bool arena_has_failed(struct arena *arena) {
    if (atomic_load(&arena->first_to_fail))
        return true;
    uint32_t first = atomic_load(&arena->header->first_to_fail);
    if (first)
        arena_note_failure(arena, first);
    return first != 0;
}

static inline int arena_job_rank(const struct arena *arena) {
    return job_rank(arena->group, arena->rank);
}

static inline struct rank_block *arena_own_block(const struct arena *arena) {
    return &arena->blocks[arena->rank];
}

static inline char *arena_slots(const struct arena *arena, int rank) {
    return arena->slots + (size_t)arena->spread.seat_of[rank] * SLOT_COUNT * arena->slot_bytes;
}

static inline struct seal *arena_seal(const struct arena *arena, const void *place) {
    return &arena->seals[(size_t)((const char *)place - arena->base) / CACHE_LINE];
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

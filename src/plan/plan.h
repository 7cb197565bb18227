/* Turns a descriptor into steps. Pure functions: no system call, no device, no shared memory.
 *
 * Each rank owns a ring of slots and a ring of headers. A call is cut into chunks, and the chunks
 * of all calls are numbered on as rounds; round n uses slot n % slot_count. A rank has three
 * stages, each of which runs its steps in order, call after call:
 *
 *   up    publishes the descriptor in a header, and copies chunks into the rank's slots
 *   sum   compares the ranks' descriptors, reduces, and on the host keeps its own results
 *   down  copies chunks out of the slots
 *
 * With several hosts there is a fourth, and each host has a ring of receive buffers for what others
 * send:
 *
 *   out   sends the rank's chunks to other hosts, or the sums of this host's
 *
 * A stage's counter tells how many rounds it has finished. A rank posts `down` for a round only
 * when it has stopped reading that round's slots altogether, so `down` alone frees a slot. */
#pragma once

#include "base/topology.h"
#include "base/types.h"
#include "plan/descriptor.h"

enum stage { STAGE_UP, STAGE_SUM, STAGE_DOWN, STAGE_OUT, STAGE_COUNT };

static inline int stages_of(const struct topology *topology) {
    return topology->hosts > 1 ? STAGE_COUNT : STAGE_OUT;
}

/* The others always run on the CPU. */
static inline bool stage_may_use_device(enum stage stage) {
    return stage == STAGE_UP || stage == STAGE_DOWN;
}

/* The stages' counters, and the number of calls whose headers the rank has finished reading. */
enum counter_name {
    COUNTER_UP,
    COUNTER_SUM,
    COUNTER_DOWN,
    COUNTER_OUT,
    COUNTER_CHECKED,
    COUNTER_COUNT
};

/* The same on every rank. */
struct limits {
    size_t slot_bytes; /* at least a cache line for each rank */
    size_t recv_buffer_bytes;
    size_t slot_count;   /* and receive buffers */
    size_t inline_bytes; /* room for a small call's data */
    size_t header_count;
    size_t host_chunk_bytes; /* small enough for the slots in use to stay in cache */
};

enum region { REGION_SEND, REGION_RECV, REGION_SLOTS, REGION_HEADER, REGION_RECV_BUFFERS };

struct place {
    enum region region;
    int rank; /* whose slots or header, which of the caller's blocks, or which host's receive
                 buffers */
    size_t offset;
};

enum step_kind {
    STEP_WAIT,    /* until `counter` has reached `value` on all of `ranks` */
    STEP_SIGNAL,  /* sets this rank's `counter` to `value` */
    STEP_PUBLISH, /* makes this rank's header visible */
    STEP_CHECK,   /* waits for every rank's header, and compares the descriptors */
    STEP_COPY,    /* this and the rest have `bytes` */
    STEP_REDUCE,  /* the inputs that plan_inputs lists */
    STEP_PARTIAL, /* the same, for this host's ranks alone */
    STEP_SEND,    /* a copy to another host, which has it before it sees this rank's next post */
};

struct step {
    enum step_kind kind;
    union {
        struct {
            enum counter_name counter;
            struct ranks ranks;
            int64_t value;
        };
        struct {
            struct place to, from;
            struct place own, arrivals; /* for plan_inputs */
            size_t bytes;
        };
    };
};

/* Within a chunk, a stage's waits come first and its one post comes last. */
struct steps {
    int count;
    struct step at[2 * FERRY_MAX_RANKS + 4];
};

enum shape {
    SHAPE_INLINE, /* no chunks: the data travels in the headers */
    SHAPE_DIRECT, /* each rank takes, or reduces, what is meant for it */
    SHAPE_SHARED, /* each rank reduces a share of every chunk for all */
};

struct plan {
    /* Given. */
    struct descriptor descriptor;
    const struct limits *limits;
    const struct topology *topology;
    int rank, size;
    int64_t sequence;        /* calls are numbered from 1 */
    bool own_block_is_apart; /* no other block lies where it comes from, or where it goes */
    struct blocks blocks;
    char *const *overlapping_outputs; /* the received blocks' addresses if any overlap, else NULL */
    /* Set by plan_cut. */
    enum shape shape;
    size_t slice_bytes; /* of each block in each chunk */
    int64_t chunks;
};

/* Fills in `blocks`, `bytes` and `has_blocks` for a call in which the ranks' blocks have these
 * lengths. */
void plan_set_lengths(struct plan *plan, const uint64_t *lengths);
/* Instead, for an all-to-all of which this rank knows only its own `blocks`. */
void plan_leave_open(struct plan *plan);

/* Into how many slices a slot is divided. */
size_t plan_slices(enum kind kind, int size);

/* Enough for any call on that spread; 0 on one host. */
size_t plan_recv_buffer_bytes(const struct topology *topology, size_t slot_bytes);
/* The longest block whose rounds stay well within what 32-bit counters can tell apart. */
size_t plan_most_block_bytes(const struct limits *limits, const struct topology *topology);

/* Chooses the chunks for a call whose longest block has `longest` bytes. An open-ended call is cut
 * by STEP_CHECK, which the opening of each stage waits for. */
void plan_cut(struct plan *plan, uint64_t longest);

/* A stage runs its opening and then each chunk. */
void plan_opening(const struct plan *plan, enum stage stage, struct steps *steps);
void plan_chunk(const struct plan *plan, enum stage stage, int64_t first_round, int64_t chunk,
                struct steps *steps);

struct input {
    struct place place;
    int rank; /* whose data it is, unless it is a partial */
    enum role role;
};

/* Lists what a step reduces, in order, and gives how many there are. */
int plan_inputs(const struct plan *plan, const struct step *step, struct input *inputs);

/* How much of the data in this rank's header means something. */
size_t plan_inline_bytes(const struct plan *plan);

/* An order of the up and down stages' chunks that is free of deadlock even if each rank runs it
 * strictly one after another. There are 2 * chunks turns. */
enum stage plan_serial_turn(const struct plan *plan, int64_t turn, int64_t *chunk);

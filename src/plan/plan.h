/* Turns a descriptor into steps. Pure functions: no system call, no device, no shared memory.
 *
 * Each rank owns a ring of slots and a ring of letters. A call is cut into pieces, and the pieces
 * of all calls are numbered on as rounds; round n uses slot n % slot_count. A rank has three lanes,
 * each of which runs its steps in order, call after call:
 *
 *   up    publishes the descriptor in a letter, and copies pieces into the rank's slots
 *   sum   compares the ranks' descriptors, reduces, and on the host keeps its own results
 *   down  copies pieces out of the slots
 *
 * With several hosts there is a fourth, and each host has a ring of docks for what others send:
 *
 *   out   sends the rank's pieces to other hosts, or the sums of this host's
 *
 * A lane's counter tells how many rounds it has finished. A rank posts `down` for a round only
 * when it has stopped reading that round's slots altogether, so `down` alone frees a slot. */
#pragma once

#include "base/spread.h"
#include "base/types.h"
#include "plan/descriptor.h"

enum lane { LANE_UP, LANE_SUM, LANE_DOWN, LANE_OUT, LANE_COUNT };

static inline int lanes_of(const struct spread *spread) {
    return spread->hosts > 1 ? LANE_COUNT : LANE_OUT;
}

/* The others always run on the CPU. */
static inline bool lane_may_use_device(enum lane lane) {
    return lane == LANE_UP || lane == LANE_DOWN;
}

/* The lanes' counters, and the number of calls whose letters the rank has finished reading. */
enum counter_name {
    COUNTER_UP,
    COUNTER_SUM,
    COUNTER_DOWN,
    COUNTER_OUT,
    COUNTER_AGREED,
    COUNTER_COUNT
};

/* The same on every rank. */
struct limits {
    size_t slot_bytes; /* at least a cache line for each rank */
    size_t dock_bytes;
    size_t slot_count;   /* and docks */
    size_t letter_bytes; /* room for a small call's data */
    size_t letter_count;
    size_t host_piece_bytes; /* small enough for the slots in use to stay in cache */
};

enum space { SPACE_SEND, SPACE_RECV, SPACE_SLOTS, SPACE_LETTER, SPACE_DOCKS };

struct place {
    enum space space;
    int rank; /* whose slots or letter, which of the caller's blocks, or which host's docks */
    size_t offset;
};

enum step_kind {
    STEP_WAIT,    /* until `counter` has reached `value` on all of `ranks` */
    STEP_POST,    /* sets this rank's `counter` to `value` */
    STEP_PUBLISH, /* makes this rank's letter visible */
    STEP_AGREE,   /* waits for every rank's letter, and compares the descriptors */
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

/* Within a piece, a lane's waits come first and its one post comes last. */
struct steps {
    int count;
    struct step at[2 * FERRY_MAX_RANKS + 4];
};

enum shape {
    SHAPE_LETTER, /* no pieces: the data travels in the letters */
    SHAPE_DIRECT, /* each rank takes, or reduces, what is meant for it */
    SHAPE_SHARED, /* each rank reduces a share of every piece for all */
};

struct plan {
    /* Given. */
    struct descriptor descriptor;
    const struct limits *limits;
    const struct spread *spread;
    int rank, size;
    int64_t sequence;        /* calls are numbered from 1 */
    bool own_block_is_apart; /* no other block lies where it comes from, or where it goes */
    struct blocks blocks;
    char *const *overlapping_outputs; /* the received blocks' addresses if any overlap, else NULL */
    /* Set by plan_cut. */
    enum shape shape;
    size_t chunk_bytes; /* of each block in each piece */
    int64_t pieces;
};

/* Fills in `blocks`, `bytes` and `has_blocks` for a call in which the ranks' blocks have these
 * lengths. */
void plan_set_lengths(struct plan *plan, const uint64_t *lengths);
/* Instead, for an all-to-all of which this rank knows only its own `blocks`. */
void plan_leave_open(struct plan *plan);

/* Into how many chunks a slot is divided. */
size_t plan_cells(enum kind kind, int size);

/* Enough for any call on that spread; 0 on one host. */
size_t plan_dock_bytes(const struct spread *spread, size_t slot_bytes);
/* The longest block whose rounds stay well within what 32-bit counters can tell apart. */
size_t plan_most_block_bytes(const struct limits *limits, const struct spread *spread);

/* Chooses the pieces for a call whose longest block has `longest` bytes. An open-ended call is cut
 * by STEP_AGREE, which the opening of each lane waits for. */
void plan_cut(struct plan *plan, uint64_t longest);

/* A lane runs its opening and then each piece. */
void plan_opening(const struct plan *plan, enum lane lane, struct steps *steps);
void plan_piece(const struct plan *plan, enum lane lane, int64_t first_round, int64_t piece,
                struct steps *steps);

struct input {
    struct place place;
    int rank; /* whose data it is, unless it is a partial */
    enum role role;
};

/* Lists what a step reduces, in order, and gives how many there are. */
int plan_inputs(const struct plan *plan, const struct step *step, struct input *inputs);

/* How much of the data in this rank's letter means something. */
size_t plan_letter_bytes(const struct plan *plan);

/* An order of the up and down lanes' pieces that is free of deadlock even if each rank runs it
 * strictly one after another. There are 2 * pieces turns. */
enum lane plan_serial_turn(const struct plan *plan, int64_t turn, int64_t *piece);

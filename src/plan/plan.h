/* Plans turn an op into steps. They are pure functions: no system call, no device, no shared
 * memory.
 *
 * An op's data moves through a channel, which is a ring of slots with counters. The op is cut into
 * chunks, and a channel numbers the chunks of all its ops in a row. Chunk n uses slot n modulo the
 * number of slots. A rank works on a channel in stages, each of which runs its steps in order:
 *
 *   up    publishes the op's header, and copies chunks into the rank's slots
 *   sum   compares the ranks' headers, and reduces
 *   down  copies chunks out of the slots
 *   out   sends chunks to other hosts
 *
 * A stage's counter holds the number of chunks that it has finished. A rank signals `down` for a
 * chunk only when it has stopped reading that chunk's slots, so `down` alone frees a slot. */
#pragma once

#include "base/settings.h"
#include "base/topology.h"
#include "base/types.h"
#include "plan/descriptor.h"

enum stage { STAGE_UP, STAGE_SUM, STAGE_DOWN, STAGE_OUT, STAGE_COUNT };

#define STAGE_BIT(stage) (1U << (stage))

/* Only these two stages touch a device's memory. The others always run on the CPU. */
static inline bool stage_may_use_device(enum stage stage) {
    return stage == STAGE_UP || stage == STAGE_DOWN;
}

/* Each stage has the counter of its own number. */
enum counter_name {
    COUNTER_UP,
    COUNTER_SUM,
    COUNTER_DOWN,
    COUNTER_OUT,
    COUNTER_CHECKED, /* the collectives whose headers the rank has finished reading */
    COUNTER_COUNT
};

/* The sizes of a communicator's channels. All ranks of a host have the same. */
struct limits {
    size_t slot_bytes; /* at least a cache line for each rank */
    size_t recv_buffer_bytes;
    size_t slot_count;   /* also the number of receive buffers */
    size_t inline_bytes; /* the most data that fits in a header */
    size_t header_count;
    size_t host_chunk_bytes; /* small enough for the slots in use to stay in cache */

    size_t pair_slot_bytes;
    size_t pair_slot_count;
    size_t pair_host_chunk_bytes;

    int kernel_blocks; /* 0 if the communicator has no channels for kernels */
    enum path path;
    bool steps_large_ops; /* kernels keep to Arc's protocols */
    bool verifies;

    size_t max_block_bytes; /* from plan_max_block_bytes */
};

/* ---- Steps ---- */

enum region_id { REGION_SEND, REGION_RECV, REGION_SLOTS, REGION_HEADER, REGION_RECV_BUFFERS };

/* An address, as steps name it. */
struct place {
    enum region_id region;
    int rank; /* the owner of the slots or header, the caller's block, or a receive buffer's host */
    size_t offset;
};

enum step_kind {
    /* The scheduler runs these three. */
    STEP_WAIT,    /* waits until `counter` has reached `value` on all of `ranks` */
    STEP_PUBLISH, /* makes this rank's header visible */
    STEP_CHECK,   /* compares the other ranks' headers with this rank's */
    /* An executor runs the rest. */
    STEP_SIGNAL,  /* sets this rank's `counter` to `value` */
    STEP_NOTIFY,  /* does the same on the hosts of `ranks`, after the sends before it */
    STEP_COPY,    /* this step and the following have `bytes` */
    STEP_REDUCE,  /* reduces the inputs that plan_inputs lists */
    STEP_PARTIAL, /* does the same for this host's ranks alone, and does not round */
    STEP_SEND,    /* copies to the arena of `peer`, on another host */
};

struct step {
    enum step_kind kind;
    union {
        struct {
            enum counter_name counter;
            int64_t value;
            struct ranks ranks;
        };
        struct {
            int peer;
            size_t bytes;
            struct place to, from;
            struct place own, arrivals; /* for plan_inputs */
        };
    };
};

/* A stage runs an opening for each op, and then the op's chunks from index 0 on. */
enum { OPENING = -1 };

/* The steps of one stage for one chunk. Within a chunk, the waits come first. */
struct steps {
    enum stage stage;
    int64_t index;  /* within the op, or OPENING */
    int64_t number; /* on the channel */
    int count;
    struct step *at;
};

enum { MAX_MESSAGE_STEPS = 3 };

/* Received blocks that overlap can cut each other in two, hence the factor. */
static inline size_t max_collective_steps(int size) {
    return 2 * (size_t)size + 4;
}

/* ---- Plans ---- */

struct algorithm;

struct plan {
    /* The caller sets these. */
    struct descriptor descriptor;
    const struct limits *limits;
    const struct topology *topology;
    int rank, size;
    int64_t sequence; /* a channel numbers its ops from 1 */
    union {
        struct { /* a collective */
            struct blocks blocks;
            bool own_block_is_apart; /* no other block lies at its source or its destination */
            char *const *overlapping_outputs; /* the received blocks if any overlap, else NULL */
        };
        struct { /* a message */
            int peer, tag;
            bool sender_is_on_device;
        };
    };
    /* plan_cut sets these. */
    const struct algorithm *algorithm;
    size_t slice_bytes; /* how much of each block a chunk takes */
    int64_t chunks;     /* 0 if the data travels in the headers */
};

/* Fills in `blocks`, `bytes` and `has_blocks` for a collective whose blocks have these lengths. */
void plan_set_lengths(struct plan *plan, const uint64_t *lengths);
/* Does the same for an all-to-all of which this rank knows only its own `blocks`. Such an op is
 * open-ended: it is cut at STEP_CHECK, for which the opening of every stage waits. */
void plan_leave_open(struct plan *plan);

/* Chooses the algorithm and the chunks for an op whose longest block has `longest` bytes. All ranks
 * choose alike. A receive is cut again at STEP_CHECK, which tells where the sender's data was. */
void plan_cut(struct plan *plan, uint64_t longest);

/* Returns the STAGE_BITs of the stages that take part in the op. */
unsigned plan_stages(const struct plan *plan);

/* Fills in `steps` for its stage and index. The op's first chunk has the number `first_chunk`. */
void plan_steps(const struct plan *plan, int64_t first_chunk, struct steps *steps);

struct input {
    struct place place;
    int rank; /* whose data it is, unless it is a partial */
    enum role role;
};

/* Lists the inputs of a reducing step in order, and returns their number. */
int plan_inputs(const struct plan *plan, const struct step *step, struct input *inputs);

/* Returns how many bytes of data this rank's header holds. */
size_t plan_inline_bytes(const struct plan *plan);

/* Orders a collective's uploads and downloads so that they cannot deadlock even if every rank runs
 * them strictly one after another. There are 2 * chunks turns. */
enum stage plan_serial_turn(const struct plan *plan, int64_t turn, int64_t *index);

/* Returns the longest block whose chunks 32-bit counters can safely tell apart. */
size_t plan_max_block_bytes(const struct limits *limits, const struct topology *topology);
/* Returns a size of receive buffer that suffices for every collective, or 0 on one host. */
size_t plan_recv_buffer_bytes(const struct topology *topology, size_t slot_bytes);

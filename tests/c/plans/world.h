/* The model runs all ranks' plans in one process, step by step, in whatever order a test chooses.
 * Each host has its own arena, and learns of the other hosts only through connections.
 *
 * A trial is a few ops on a fresh communicator. A test begins it, makes the ops, starts it,
 * advances the actors until none can move, checks the results, and ends it. */
#pragma once

#include "check.h"
#include "plan/plan.h"

/* One element of data. */
typedef uint64_t word;
enum { MAX_OPS = 8, INLINE_BYTES = 128 };

struct collective_spec {
    enum kind kind;
    bool on_device, in_place;
    enum { EVEN, UNEVEN, PAIRWISE } form; /* of the blocks' lengths */
    size_t width;                         /* of a partial, in elements: 1, 2, 4 or 16 */
    uint64_t bytes;
};

struct message_spec {
    int sender, receiver;
    bool is_tagged, from_device, to_device;
    uint64_t bytes;
};

/* An op as the test knows it, without asking a plan. */
struct op {
    int number; /* in the trial */
    bool is_message;
    struct run *runs; /* by rank for a collective; SENDER and RECEIVER for a message */
    int run_count;
    uint64_t *traffic; /* the bytes sent so far, for each pair of hosts */

    struct message_spec message;

    struct collective_spec collective;
    int root;
    uint64_t *lengths; /* for each rank, or for each pair of ranks if the form is PAIRWISE */
    bool is_compared;
    uint64_t longest; /* set when the headers are compared */
};

enum { SENDER, RECEIVER };

/* One rank's part in an op. */
struct run {
    struct plan plan;
    struct op *op;
    struct rank *rank;
    struct pair *pair; /* a message's channel, as the rank's host sees it */
    bool is_cut;       /* false while STEP_CHECK may still change the chunks */
    bool is_checked;
    word **send, **recv, *memory;
};

struct rank {
    int number, host;
    /* A rank with no stages left has gone, so nothing can be delivered to it. */
    int stages_left, stages_left_of_op[MAX_OPS];
    /* A blocking rank begins an op only when it has finished its earlier ones. */
    bool is_blocking;
    /* With one ring, the device runs the collectives' chunks in plan_serial_turn's order. */
    bool has_one_ring;
};

/* An actor is anything that moves at its own speed, such as a stage or a connection. */
struct actor {
    bool (*advance)(void *state); /* takes one step, or returns false if it cannot */
    void *state;
};

extern struct world {
    int size, hosts;
    struct limits limits;
    struct rank *ranks;
    struct topology *topologies; /* by host */
    uint64_t random, seed;
    struct op ops[MAX_OPS];
    int op_count;
    struct actor *actors;
    int actor_count;
} world;

#define REQUIRE(condition)                                                                         \
    CHECK_THAT(condition, "%d ranks on %d hosts, seed %llu", world.size, world.hosts,              \
               (unsigned long long)world.seed)

static inline size_t pick(size_t choices) {
    return (next_random(&world.random) >> 32) * choices >> 32;
}

static inline int host_of(int rank) {
    return world.ranks[rank].host;
}

/* Returns element `i` of the block that a rank gives in an op. No two are alike. */
static inline word input_word(const struct op *op, int rank, int block, size_t i) {
    word whose = ((word)op->number * FERRY_MAX_RANKS + (word)rank) * FERRY_MAX_RANKS + (word)block;
    return scramble(whose << 32 | i);
}

/* Outputs hold this value until a step writes them. */
enum { POISON = 0x5555 };

/* `hosts` gives each rank's host, numbered in the order of their lowest ranks. The function
 * computes the limits' `recv_buffer_bytes` itself. */
void world_open(int size, const uint64_t *hosts, struct limits limits);
/* The layout "abab" puts ranks 0 and 2 on one host, and ranks 1 and 3 on another. */
void world_open_layout(const char *layout, struct limits limits);
void world_close(void);

void world_begin_trial(void);
/* Returns the trial's next op, with zeroed runs. */
struct op *world_add_op(int run_count);
/* Lists the actors. Call it when all ops have been made. */
void world_start_trial(void);
void world_add_actor(bool (*advance)(void *state), void *state);
/* Requires that every op has finished with the right result. Call it when no actor can move. */
void world_check_results(void);
void world_end_trial(void);

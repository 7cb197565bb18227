/* Runs all ranks' plans in one process, step by step, in whatever order a test chooses. Each host
 * has an arena of its own, and learns of the others only through links. */
#pragma once

#include "check.h"
#include "plan/plan.h"

/* One element. */
typedef uint64_t word;
enum { MAX_CALLS = 4, INLINE_BYTES = 128 };

struct shape_of_call {
    enum kind kind;
    bool on_device, in_place;
    enum { EVEN, UNEVEN, PAIRWISE } form;
    size_t width; /* of a partial: 1, 2, 4 or 16 */
    uint64_t bytes;
};

/* A call as the test knows it, without asking a plan. */
struct script {
    struct shape_of_call shape;
    int root;
    uint64_t *lengths; /* for each rank, or for each pair if it is PAIRWISE */
    uint64_t *traffic; /* bytes so far, for each pair of hosts */
    bool is_compared;
    uint64_t longest; /* once it is compared */
};

/* One rank's part in it. */
struct call {
    struct plan plan;
    struct script *script;
    bool is_cut, is_checked;
    word **send, **recv, *memory;
};

struct cursor {
    int call, step;
    int64_t chunk, round;
};

struct stage_state {
    struct cursor cursor;
    struct cursor planned; /* what `steps` are for */
    struct steps steps;
};

struct rank {
    int number, host;
    struct call calls[MAX_CALLS];
    struct stage_state stages[STAGE_COUNT];
    int stages_left; /* with none it has gone, and passes nothing on */
    /* If set, device chunks run strictly in plan_serial_turn's order. */
    bool one_ring;
    int ring_call;
    int64_t ring_turn;
};

extern struct world {
    int size, hosts;
    struct limits limits;
    struct rank *ranks;
    struct topology *topologies; /* by host */
    /* Each rank has these: its stages, and with several hosts, one for each host. */
    int actors;
    uint64_t random, seed;
    int calls;
    struct script scripts[MAX_CALLS];
    int slot_wait_slack; /* breaks the protocol on purpose */
} world;

#define REQUIRE(condition)                                                                         \
    CHECK_THAT(condition, "%d ranks on %d hosts, seed %llu", world.size, world.hosts,              \
               (unsigned long long)world.seed)

static inline int stage_count(void) {
    return world.hosts > 1 ? STAGE_COUNT : STAGE_OUT;
}

static inline size_t pick(size_t choices) {
    return (next_random(&world.random) >> 32) * choices >> 32;
}

/* Hosts are numbered by their lowest ranks. Sets the limits' `recv_buffer_bytes` itself. */
void world_open(int size, const uint64_t *host_of, struct limits limits);
/* "abab" puts ranks 0 and 2 on one host, and 1 and 3 on another. */
void world_open_layout(const char *layout, struct limits limits);
void world_close(void);

void world_begin_trial(int calls);
/* Puts each stage at its first call, once the calls have been made. */
void world_start(void);
/* One step, if it can run. */
bool world_advance(struct rank *rank, int actor);
/* Takes every stage past the waits that are over. */
void world_pass_waits(void);
/* For when no step can run: every call must have finished, with the right result. */
void world_check_results(void);
void world_end_trial(void);

/* Runs all ranks' plans in one process, step by step, in whatever order a test chooses. Each word
 * of the arena remembers the round that it holds, so that a slot that is read too early or
 * overwritten too soon is caught at that read, whatever the values. */
#pragma once

#include "base/ranks.h"
#include "check.h"
#include "plan/plan.h"

typedef uint64_t word;
enum { MOST_RANKS = 9, MOST_SLOTS = 5, SLOT_BYTES = 1152, LETTER_BYTES = 128, LETTERS = 2 };
enum { CALLS = 4, SLOT_WORDS = SLOT_BYTES / sizeof(word), POISON = 0x5555 };

struct cell {
    word value;
    int64_t stamp; /* the round + 1, or minus the call's number in a letter */
};

struct call {
    struct plan plan;
    int64_t first_round;
    bool is_cut, published;
    word *send[MOST_RANKS], *recv[MOST_RANKS], *memory;
    size_t room; /* words a block */
};

struct cursor {
    int call;
    int64_t piece, round;
    int step;
};

struct rank {
    struct call calls[CALLS];
    struct cursor lanes[LANE_COUNT];
    int64_t counters[COUNTER_COUNT];
    /* If set, device pieces run strictly in plan_serial_turn's order. */
    bool one_ring;
    int ring_call;
    int64_t ring_turn;
    struct cell slots[MOST_SLOTS * SLOT_WORDS];
    struct cell letters[LETTERS][LETTER_BYTES / sizeof(word)];
    int64_t letter_of[LETTERS];
};

extern struct world {
    int size;
    struct limits limits;
    uint64_t random, seed;
    int calls;
    bool is_undoable;
    uint64_t memory_hash; /* if it is undoable */
    int slot_wait_slack;  /* breaks the protocol on purpose */
    struct rank ranks[MOST_RANKS];
} world;

#define REQUIRE(condition)                                                                         \
    CHECK_THAT(condition, "%d ranks, seed %llu", world.size, (unsigned long long)world.seed)

struct shape_of_call {
    enum kind kind;
    bool on_device, in_place;
    enum { EVEN, UNEVEN, PAIRWISE } form;
    uint64_t bytes;
};

size_t pick(size_t choices);
struct shape_of_call random_shape(enum kind kind, bool on_device, uint64_t bytes);

void world_begin_trial(int calls);
void world_make_call(int number, struct shape_of_call shape);
/* One step, if it can run. */
bool world_advance(struct rank *rank, enum lane lane);
/* For when no step can run: every call must have finished, with the right result. */
void world_check_results(void);
void world_end_trial(void);

/* If the world is undoable, takes back the steps since the mark. */
size_t world_mark(void);
void world_undo(size_t mark);

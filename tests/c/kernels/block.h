/* Runs one block of the real source, from one point to the next.
 *
 * A point lies before the first load after a store or a barrier. So a move is some loads and then
 * some stores. In memory.h, waiting only gives a load more choices, and so nothing is lost by
 * making a whole move at once. Its loads do not inform each other, just as if several lanes made
 * them.
 *
 * Two runs are at the same point if they agree in their stores, scratch and buffers. That takes it
 * that no loaded value outlives a move in any other way than through the block's path. */
#pragma once

#include "memory.h"

/* What a rank's blocks find when a launch begins. */
struct start {
    int rank, index;
    bool has_failed; /* an earlier launch was aborted, so this one's inputs are undefined */
    struct kernel_state state;
    const uint64_t *buffers; /* as a stepped op's launch before has left them, or NULL */
};

struct point {
    uint64_t name;
    const struct start *start;
    int block;
    size_t load_count, store_count;
    uint64_t *loads; /* the values that lead here */
    struct store *stores;
    int cuts;                   /* the points before this one */
    struct device_memory *left; /* by the block, if it has ended */
    bool is_aborted;
    struct moves *moves;
};

/* Where a block can get from a point, as long as its loads have the same choices. */
struct moves {
    int count;
    struct move {
        struct point *to;
        struct knowledge learnt;
    } * list;
    bool may_wait;          /* it can get to a poll that fails until a further store is made */
    bool hides_key_differs; /* and does not publish KERNEL_KEY_DIFFERS in that poll */

    size_t address_count;
    uint64_t *addresses, digest; /* of their choices */
    struct moves *next;
};

extern uint64_t block_runs;

/* `before` is where that block ended in the rank's previous launch, or NULL. */
struct point *block_begin(const struct start *start, int block, const struct point *before);
const struct moves *block_moves(struct point *from, const struct knowledge *known);

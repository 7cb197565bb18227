#include "base/numbers.h"
#include "bench/bench.h"

/* Counts the blocks that a rank must send to the host. A block that it keeps need not cross the
 * link, unless the CPU sums it. */
static int blocks_up(const struct bench *bench, int rank) {
    const struct bench_op *op = bench->op;
    if (op->reduces)
        return op->splits ? bench->size : 1;
    if (rank == 0 ? op->to_root : op->from_root)
        return 0;
    if (op->splits)
        return bench->size - 1;
    return bench->size > 1;
}

static int blocks_down(const struct bench *bench, int rank) {
    const struct bench_op *op = bench->op;
    if (rank == 0 ? op->from_root : op->to_root)
        return 0;
    if (op->gathers)
        return bench->size - 1;
    return op->reduces || bench->size > 1;
}

/* The time that one card needs for each byte of a block. Both directions run until one is done, and
 * the other then has the link to itself. */
static double card_seconds_a_byte(const struct bench *bench, const struct link_rates *rates,
                                  int card) {
    int up = 0, down = 0;
    for (int rank = card; rank < bench->size; rank += bench->cards) {
        up += blocks_up(bench, rank);
        down += blocks_down(bench, rank);
    }
    int both = MIN(up, down);
    return bench->cards *
           (both / rates->two_way + (up - both) / rates->up + (down - both) / rates->down);
}

/* Counts the blocks that all ranks read or write. A memcpy of one block counts as two. */
static int blocks_read_and_written(const struct bench *bench) {
    const struct bench_op *op = bench->op;
    int ranks = bench->size;
    return (op->from_root ? 1 : ranks) * (op->splits ? ranks : 1) +
           (op->to_root ? 1 : ranks) * (op->gathers ? ranks : 1);
}

double bench_least_seconds(const struct bench *bench, const struct link_rates *rates,
                           size_t block_bytes) {
    if (!bench->device)
        return (double)block_bytes * blocks_read_and_written(bench) / 2 / rates->two_way;
    double slowest = 0;
    for (int card = 0; card < bench->cards; card++)
        slowest = MAX(slowest, card_seconds_a_byte(bench, rates, card));
    return (double)block_bytes * slowest;
}

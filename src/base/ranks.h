/* Sets of ranks, one bit each. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

static inline uint64_t rank_bit(int rank) {
    return UINT64_C(1) << rank;
}

static inline uint64_t all_ranks(int size) {
    return size >= 64 ? UINT64_MAX : rank_bit(size) - 1;
}

static inline bool has_rank(uint64_t ranks, int rank) {
    return (ranks >> rank) & 1;
}

/* The set must not be empty. */
static inline int lowest_rank(uint64_t ranks) {
    return __builtin_ctzll(ranks);
}

static inline int take_lowest_rank(uint64_t *ranks) {
    int rank = lowest_rank(*ranks);
    *ranks &= *ranks - 1;
    return rank;
}

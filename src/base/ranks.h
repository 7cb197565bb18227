/* Sets of ranks. */
#pragma once

#include "ferry.h"

enum { RANK_WORDS = FERRY_MAX_RANKS / 64 };

struct ranks {
    uint64_t words[RANK_WORDS];
};

/* Returns the rank's bit within its word of the set. */
static inline uint64_t rank_bit(int rank) {
    return UINT64_C(1) << (unsigned)rank % 64;
}

static inline bool has_rank(const struct ranks *ranks, int rank) {
    return ranks->words[(unsigned)rank / 64] & rank_bit(rank);
}

static inline void add_rank(struct ranks *ranks, int rank) {
    ranks->words[(unsigned)rank / 64] |= rank_bit(rank);
}

static inline void remove_rank(struct ranks *ranks, int rank) {
    ranks->words[(unsigned)rank / 64] &= ~rank_bit(rank);
}

static inline struct ranks only_rank(int rank) {
    struct ranks ranks = {0};
    add_rank(&ranks, rank);
    return ranks;
}

static inline struct ranks without_rank(struct ranks ranks, int rank) {
    remove_rank(&ranks, rank);
    return ranks;
}

static inline struct ranks all_ranks(int size) {
    struct ranks ranks = {0};
    for (int word = 0; word * 64 < size; word++)
        ranks.words[word] = size - word * 64 >= 64 ? UINT64_MAX : rank_bit(size) - 1;
    return ranks;
}

static inline struct ranks ranks_or(struct ranks a, struct ranks b) {
    for (int word = 0; word < RANK_WORDS; word++)
        a.words[word] |= b.words[word];
    return a;
}

static inline struct ranks ranks_and(struct ranks a, struct ranks b) {
    for (int word = 0; word < RANK_WORDS; word++)
        a.words[word] &= b.words[word];
    return a;
}

static inline struct ranks ranks_minus(struct ranks a, struct ranks b) {
    for (int word = 0; word < RANK_WORDS; word++)
        a.words[word] &= ~b.words[word];
    return a;
}

/* Returns the OR of the set's words, in which ranks that are 64 apart share a bit. */
static inline uint64_t rank_bits(struct ranks ranks) {
    uint64_t bits = 0;
    for (int word = 0; word < RANK_WORDS; word++)
        bits |= ranks.words[word];
    return bits;
}

static inline bool any_rank(struct ranks ranks) {
    return rank_bits(ranks) != 0;
}

static inline int count_ranks(struct ranks ranks) {
    int count = 0;
    for (int word = 0; word < RANK_WORDS; word++)
        count += __builtin_popcountll(ranks.words[word]);
    return count;
}

/* Returns the lowest rank in the set that is at least `from`, or -1. */
static inline int next_rank(const struct ranks *ranks, int from) {
    uint64_t eligible = ~(rank_bit(from) - 1);
    for (int word = from / 64; word < RANK_WORDS; word++, eligible = UINT64_MAX)
        if (ranks->words[word] & eligible)
            return word * 64 + __builtin_ctzll(ranks->words[word] & eligible);
    return -1;
}

static inline int lowest_rank(struct ranks ranks) {
    return next_rank(&ranks, 0);
}

/* Loops over a set in rank order. The body may change the set. */
#define FOR_EACH_RANK(rank, ranks)                                                                 \
    for (int(rank) = next_rank(&(ranks), 0); (rank) >= 0; (rank) = next_rank(&(ranks), (rank) + 1))

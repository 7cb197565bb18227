/* A descriptor is what a rank says of an op. The ranks compare theirs before any output is written.
 */
#pragma once

#include "base/rank_map.h"
#include "base/types.h"

enum kind {
    KIND_BARRIER,
    KIND_BROADCAST,
    KIND_ALL_GATHER,
    KIND_GATHER,
    KIND_SCATTER,
    KIND_ALL_TO_ALL,
    KIND_ALL_REDUCE,
    KIND_REDUCE,
    KIND_REDUCE_SCATTER,
    COLLECTIVE_KINDS,
    KIND_SEND = COLLECTIVE_KINDS,
    KIND_RECV,
    KIND_START_UP, /* only in flight records */
    KIND_COUNT,
};

struct descriptor {
    uint64_t bytes;      /* of the longest block */
    union factor factor; /* this rank's own, for FERRY_PREMUL_SUM */
    uint32_t refusals;   /* how many collectives this rank had refused before */
    uint16_t root : 10;
    uint16_t capabilities : 5; /* of this rank's device */
    uint16_t by_kernel : 1;
    uint16_t kind : 4, dtype : 5, op : 4;
    uint16_t on_device : 1;
    uint16_t has_blocks : 1; /* the lengths of the blocks come with it, to be compared pairwise */
    uint16_t open_ended : 1; /* `bytes` covers only this rank's blocks: others' may be longer */
};

/* The bytes that a rank gives to each rank, and gets from each. `from` starts where `to` ends. */
struct blocks {
    uint64_t *to, *from;
};

/* These two functions accept any values, as descriptors come from other processes. */
const char *kind_name(int kind);
/* Adds " with 555 float32, sum". */
void text_add_arguments(struct text *text, const struct rank_map *rank_map,
                        const struct descriptor *call);

static inline bool kind_is_collective(enum kind kind) {
    return kind < COLLECTIVE_KINDS;
}

static inline bool kind_reduces(enum kind kind) {
    return kind >= KIND_ALL_REDUCE && kind_is_collective(kind);
}

/* Whether a rank gives each rank a different block. */
static inline bool kind_splits(enum kind kind) {
    return kind == KIND_SCATTER || kind == KIND_ALL_TO_ALL || kind == KIND_REDUCE_SCATTER;
}

/* Whether a rank has one block for all ranks, and one from all ranks. */
static inline bool kind_is_uniform(enum kind kind) {
    return kind == KIND_ALL_REDUCE || kind == KIND_BARRIER;
}

static inline bool kind_starts_at_root(enum kind kind) {
    return kind == KIND_BROADCAST || kind == KIND_SCATTER;
}

static inline bool kind_ends_at_root(enum kind kind) {
    return kind == KIND_REDUCE || kind == KIND_GATHER;
}

/* One collective, as all ranks have described it in their headers. */
struct header_set {
    uint64_t sequence;
    const struct rank_map *rank_map;
    int size;
    struct descriptor *descriptors; /* by rank; they may hold any values */
    const uint64_t **lengths;       /* each rank's `blocks`, where has_blocks is set */
};

/* Finds the longest block of any rank, or fails with FERRY_MISMATCH and says who differs in what.
 */
ferry_result headers_compare(const struct header_set *headers, uint64_t *longest);

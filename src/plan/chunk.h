/* What the planners share: a chunk, and ways to add steps to it. */
#pragma once

#include "base/numbers.h"
#include "plan/plan.h"

/* The chunk for which steps are being written. */
struct chunk {
    const struct plan *plan;
    struct steps *steps;
    int64_t round;
    size_t offset; /* in the caller's blocks */
};

/* Steps are large, so only the fields that count are set. */
static inline struct step *add_step(struct steps *steps, enum step_kind kind) {
    struct step *step = &steps->at[steps->count++];
    step->kind = kind;
    return step;
}

static inline void add_wait(struct steps *steps, enum counter_name counter, struct ranks ranks,
                            int64_t value) {
    struct step *step = add_step(steps, STEP_WAIT);
    step->counter = counter;
    step->ranks = ranks;
    step->value = value;
}

static inline void add_signal(struct steps *steps, enum counter_name counter, int64_t value) {
    struct step *step = add_step(steps, STEP_SIGNAL);
    step->counter = counter;
    step->value = value;
}

/* Gives NULL if there are no bytes, and so no step. */
static inline struct step *add_move(struct steps *steps, enum step_kind kind, struct place to,
                                    struct place from, size_t bytes) {
    struct step *step = bytes ? add_step(steps, kind) : NULL;
    if (step) {
        step->to = to;
        step->from = from;
        step->bytes = bytes;
    }
    return step;
}

static inline void add_copy(struct steps *steps, struct place to, struct place from, size_t bytes) {
    add_move(steps, STEP_COPY, to, from, bytes);
}

static inline struct place user(const struct chunk *chunk, enum region region, int block,
                                size_t offset) {
    return (struct place){region, block, chunk->offset + offset};
}

static inline struct place staged(const struct chunk *chunk, int rank, size_t offset) {
    const struct limits *limits = chunk->plan->limits;
    if (chunk->plan->shape == SHAPE_INLINE)
        return (struct place){REGION_HEADER, rank, offset};
    size_t slot = (size_t)chunk->round % limits->slot_count;
    return (struct place){REGION_SLOTS, rank, slot * limits->slot_bytes + offset};
}

/* The CPU reads a rank's own input at `own`, where it lies, unless that is on a device. */
static inline struct step *add_reduction(const struct chunk *chunk, enum step_kind kind,
                                         struct place to, size_t staged_offset, struct place own,
                                         size_t bytes) {
    struct place from = staged(chunk, chunk->plan->rank, staged_offset);
    struct step *step = add_move(chunk->steps, kind, to, from, bytes);
    if (step)
        step->own = chunk->plan->descriptor.on_device ? from : own;
    return step;
}

static inline size_t slice_of(const struct chunk *chunk, uint64_t block_bytes) {
    return window_bytes(block_bytes, chunk->offset, chunk->plan->slice_bytes);
}

/* Where in the sender's slot the slice for the receiver lies. */
static inline size_t slice_offset(const struct plan *plan, int sender, int receiver) {
    enum kind kind = plan->descriptor.kind;
    int cell = receiver - (receiver > sender && !kind_reduces(kind));
    return kind_splits(kind) ? (size_t)cell * plan->slice_bytes : 0;
}

/* A stretch of the chunk. */
struct shard {
    size_t offset, bytes;
};

static inline size_t shard_room(size_t total, int shards) {
    return round_up(divide_up(total, (size_t)shards), CACHE_LINE);
}

static inline struct shard shard_of(const struct chunk *chunk, int index, int shards) {
    size_t total = slice_of(chunk, chunk->plan->descriptor.bytes);
    size_t offset = MIN(shard_room(total, shards) * (size_t)index, total);
    return (struct shard){offset, window_bytes(total, offset, shard_room(total, shards))};
}

/* For calls in which each rank takes what is meant for it, on any number of hosts. */
void direct_upload(const struct chunk *chunk);
void keep_own_block(const struct chunk *chunk);
/* Copies `bytes` of a sender's block to the output, from the chunk's start on. Where outputs
 * overlap it leaves out what a later rank's block covers, so the copies need no order. */
void add_output(const struct chunk *chunk, int sender, struct place from, size_t bytes);

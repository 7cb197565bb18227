/* What the planners share: a piece, and ways to add steps to it. */
#pragma once

#include "base/numbers.h"
#include "plan/plan.h"

/* The piece for which steps are being written. */
struct piece {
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

static inline void add_post(struct steps *steps, enum counter_name counter, int64_t value) {
    struct step *step = add_step(steps, STEP_POST);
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

static inline struct place user(const struct piece *piece, enum space space, int block,
                                size_t offset) {
    return (struct place){space, block, piece->offset + offset};
}

static inline struct place staged(const struct piece *piece, int rank, size_t offset) {
    const struct limits *limits = piece->plan->limits;
    if (piece->plan->shape == SHAPE_LETTER)
        return (struct place){SPACE_LETTER, rank, offset};
    size_t slot = (size_t)piece->round % limits->slot_count;
    return (struct place){SPACE_SLOTS, rank, slot * limits->slot_bytes + offset};
}

/* The CPU reads a rank's own input at `own`, where it lies, unless that is on a device. */
static inline struct step *add_reduction(const struct piece *piece, enum step_kind kind,
                                         struct place to, size_t staged_offset, struct place own,
                                         size_t bytes) {
    struct place from = staged(piece, piece->plan->rank, staged_offset);
    struct step *step = add_move(piece->steps, kind, to, from, bytes);
    if (step)
        step->own = piece->plan->descriptor.on_device ? from : own;
    return step;
}

static inline size_t chunk_of(const struct piece *piece, uint64_t block_bytes) {
    return window_bytes(block_bytes, piece->offset, piece->plan->chunk_bytes);
}

/* Where in the sender's slot the chunk for the receiver lies. */
static inline size_t cell_of(const struct plan *plan, int sender, int receiver) {
    enum kind kind = plan->descriptor.kind;
    int cell = receiver - (receiver > sender && !kind_reduces(kind));
    return kind_splits(kind) ? (size_t)cell * plan->chunk_bytes : 0;
}

/* A stretch of the piece. */
struct share {
    size_t offset, bytes;
};

static inline size_t share_room(size_t total, int shares) {
    return round_up(divide_up(total, (size_t)shares), CACHE_LINE);
}

static inline struct share share_of(const struct piece *piece, int index, int shares) {
    size_t total = chunk_of(piece, piece->plan->descriptor.bytes);
    size_t offset = MIN(share_room(total, shares) * (size_t)index, total);
    return (struct share){offset, window_bytes(total, offset, share_room(total, shares))};
}

/* For calls in which each rank takes what is meant for it, on any number of hosts. */
void direct_upload(const struct piece *piece);
void keep_own_block(const struct piece *piece);
/* Copies `bytes` of a sender's block to the output, from the piece's start on. Where outputs
 * overlap it leaves out what a later rank's block covers, so the copies need no order. */
void add_output(const struct piece *piece, int sender, struct place from, size_t bytes);

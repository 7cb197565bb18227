/* What the algorithms share: places within a chunk, and ways to add steps for it. */
#pragma once

#include "base/numbers.h"
#include "plan/algorithm.h"

/* A step is large, so these functions set only the fields that its kind uses. */
static inline struct step *add_step(const struct chunk *chunk, enum step_kind kind) {
    struct step *step = &chunk->steps->at[chunk->steps->count++];
    step->kind = kind;
    return step;
}

static inline struct step *add_count(const struct chunk *chunk, enum step_kind kind,
                                     enum counter_name name, int64_t value) {
    struct step *step = add_step(chunk, kind);
    step->counter = name;
    step->value = value;
    return step;
}

static inline void add_wait(const struct chunk *chunk, enum counter_name name, struct ranks ranks,
                            int64_t value) {
    add_count(chunk, STEP_WAIT, name, value)->ranks = ranks;
}

/* Waits until that stage of those ranks has finished this chunk. */
static inline void await_stage(const struct chunk *chunk, enum stage stage, struct ranks ranks) {
    add_wait(chunk, (enum counter_name)stage, ranks, chunk->number + 1);
}

/* Signals that the stage has finished this chunk. */
static inline void end_chunk(const struct chunk *chunk) {
    add_count(chunk, STEP_SIGNAL, (enum counter_name)chunk->stage, chunk->number + 1);
}

/* Adds no step if there are no bytes, and then returns NULL. */
static inline struct step *add_move(const struct chunk *chunk, enum step_kind kind, struct place to,
                                    struct place from, size_t bytes) {
    struct step *step = bytes ? add_step(chunk, kind) : NULL;
    if (step) {
        step->to = to;
        step->from = from;
        step->bytes = bytes;
    }
    return step;
}

static inline void add_copy(const struct chunk *chunk, struct place to, struct place from,
                            size_t bytes) {
    add_move(chunk, STEP_COPY, to, from, bytes);
}

static inline void add_send(const struct chunk *chunk, int peer, struct place to, struct place from,
                            size_t bytes) {
    struct step *step = add_move(chunk, STEP_SEND, to, from, bytes);
    if (step)
        step->peer = peer;
}

/* A place in the caller's block for or from that rank. */
static inline struct place user(const struct chunk *chunk, enum region_id region, int block,
                                size_t offset) {
    return (struct place){region, block, chunk->offset + offset};
}

/* A place in that rank's slot for this chunk, or in its header if the data travels there. */
static inline struct place staged(const struct chunk *chunk, int rank, size_t offset) {
    const struct limits *limits = chunk->plan->limits;
    if (!chunk->plan->chunks)
        return (struct place){REGION_HEADER, rank, offset};
    size_t slot = (size_t)chunk->number % limits->slot_count;
    return (struct place){REGION_SLOTS, rank, slot * limits->slot_bytes + offset};
}

/* The rank's own input is read at `own`, in the caller's buffer, unless that is on a device. */
static inline struct step *add_reduction(const struct chunk *chunk, enum step_kind kind,
                                         struct place to, size_t staged_offset, struct place own,
                                         size_t bytes) {
    struct place from = staged(chunk, chunk->plan->rank, staged_offset);
    struct step *step = add_move(chunk, kind, to, from, bytes);
    if (step)
        step->own = chunk->plan->descriptor.on_device ? from : own;
    return step;
}

static inline size_t slice_of(const struct chunk *chunk, uint64_t block_bytes) {
    return window_bytes(block_bytes, chunk->offset, chunk->plan->slice_bytes);
}

/* Returns where the slice for the receiver lies in the sender's slot. */
static inline size_t slice_offset(const struct plan *plan, int sender, int receiver) {
    enum kind kind = plan->descriptor.kind;
    int slice = receiver - (receiver > sender && !kind_reduces(kind));
    return kind_splits(kind) ? (size_t)slice * plan->slice_bytes : 0;
}

/* The part of a chunk that one rank reduces, or that one host passes on. */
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

/* Returns into how many slices a slot is divided. */
size_t slices_in_slot(enum kind kind, int size);
/* The usual `cut` of a collective. */
size_t cut_collective(const struct plan *plan, uint64_t longest);

/* Waits until the header ring has room for this collective. */
void await_free_header(const struct chunk *chunk);
/* The usual opening of a collective: no stage writes output until the headers have been checked. */
void open_collective(const struct chunk *chunk);
/* The waits that every upload of a collective starts with. */
void await_free_slot(const struct chunk *chunk);

/* Copies the slice for each receiver to this rank's slot. */
void upload_slices(const struct chunk *chunk);
/* Copies the rank's own block from its input to its output. */
void keep_own_block(const struct chunk *chunk);
/* Copies `bytes` of a sender's block to the output. Where outputs overlap, it leaves out what a
 * later rank's block covers, so that the copies need no order. */
void add_output(const struct chunk *chunk, int sender, struct place from, size_t bytes);

/* The direct algorithms: each rank copies or reduces what is meant for it, straight from the other
 * ranks' slots. In the inline form, the data travels in the headers and there are no chunks. */
#include "plan/chunk.h"

/* Up to this size, saving one hand-over to a device is worth every rank reading all inputs. */
#define DIRECT_REDUCE_BYTES (64 * KIB)
/* Every host receives every header, so above this total, chunks send less. */
#define MAX_INLINE_BYTES (64 * KIB)

static struct place direct_result(const struct chunk *chunk) {
    const struct plan *plan = chunk->plan;
    if (!plan->descriptor.on_device)
        return user(chunk, REGION_RECV, plan->rank, 0);
    /* The result can overwrite the rank's own slice, which no other rank reads. An input that is
     * not split is read by all, so then the result goes into the slot's second half. */
    bool splits = kind_splits(plan->descriptor.kind);
    return staged(chunk, plan->rank,
                  splits ? slice_offset(plan, plan->rank, plan->rank)
                         : round_down(plan->limits->slot_bytes / 2, CACHE_LINE));
}

static void direct_reduce(const struct chunk *chunk) {
    const struct plan *plan = chunk->plan;
    add_reduction(
        chunk, STEP_REDUCE, direct_result(chunk), slice_offset(plan, plan->rank, plan->rank),
        user(chunk, REGION_SEND, plan->rank, 0), slice_of(chunk, plan->blocks.from[plan->rank]));
}

static void direct_download(const struct chunk *chunk) {
    const struct plan *plan = chunk->plan;
    keep_own_block(chunk);
    for (int turn = 1; turn < plan->size; turn++) {
        int sender = (plan->rank + turn) % plan->size;
        add_output(chunk, sender, staged(chunk, sender, slice_offset(plan, sender, plan->rank)),
                   slice_of(chunk, plan->blocks.from[sender]));
    }
}

static struct ranks senders_and_self(const struct chunk *chunk) {
    struct ranks ranks = only_rank(chunk->plan->rank);
    for (int sender = 0; sender < chunk->plan->size; sender++)
        if (slice_of(chunk, chunk->plan->blocks.from[sender]))
            add_rank(&ranks, sender);
    return ranks;
}

static bool direct_supports(const struct plan *plan, uint64_t longest) {
    const struct descriptor *call = &plan->descriptor;
    if (plan->topology->hosts > 1)
        return false;
    return !kind_reduces(call->kind) || kind_splits(call->kind) ||
           (call->on_device && longest * (size_t)plan->size <= DIRECT_REDUCE_BYTES &&
            round_up(longest, CACHE_LINE) <= plan->limits->slot_bytes / 2);
}

static void direct_steps(const struct chunk *chunk) {
    const struct plan *plan = chunk->plan;
    bool reduces = kind_reduces(plan->descriptor.kind);
    if (chunk->stage == STAGE_UP) {
        await_free_slot(chunk);
        upload_slices(chunk);
    } else if (chunk->stage == STAGE_SUM && reduces) {
        await_stage(chunk, STAGE_UP, plan->topology->everyone);
        direct_reduce(chunk);
    } else if (chunk->stage == STAGE_DOWN && reduces) {
        await_stage(chunk, STAGE_SUM, only_rank(plan->rank));
        if (plan->descriptor.on_device)
            add_copy(chunk, user(chunk, REGION_RECV, plan->rank, 0), direct_result(chunk),
                     slice_of(chunk, plan->blocks.from[plan->rank]));
    } else if (chunk->stage == STAGE_DOWN) {
        /* In place, the rank's own slice must have left before others overwrite it. */
        await_stage(chunk, STAGE_UP, senders_and_self(chunk));
        direct_download(chunk);
    }
    end_chunk(chunk);
}

const struct algorithm direct_algorithm = {ALL_COLLECTIVES, direct_supports, cut_collective,
                                           open_collective, direct_steps};

static bool inline_supports(const struct plan *plan, uint64_t longest) {
    const struct descriptor *call = &plan->descriptor;
    size_t total = longest * slices_in_slot(call->kind, plan->size);
    bool fits = !call->has_blocks && total <= plan->limits->inline_bytes &&
                (plan->topology->hosts == 1 || total * (size_t)plan->size <= MAX_INLINE_BYTES);
    return !call->on_device && (fits || !total);
}

static void inline_open(const struct chunk *chunk) {
    if (chunk->stage == STAGE_UP) {
        await_free_header(chunk);
        upload_slices(chunk);
        add_step(chunk, STEP_PUBLISH);
        return;
    }
    add_step(chunk, STEP_CHECK);
    (kind_reduces(chunk->plan->descriptor.kind) ? direct_reduce : direct_download)(chunk);
    add_count(chunk, STEP_SIGNAL, COUNTER_CHECKED, chunk->plan->sequence);
}

const struct algorithm inline_algorithm = {ALL_COLLECTIVES, inline_supports, .open = inline_open};

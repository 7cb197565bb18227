#include "plan/chunk.h"

/* A smaller chunk costs a device more in signals and driver calls than overlap gains. */
#define MIN_DEVICE_CHUNK MIB
enum { WANTED_DEVICE_CHUNKS = 4, WANTED_HOST_CHUNKS = 8 };
/* The network idles while the last chunk is reduced, so that should be a small part of the op. With
 * four times as many, a slow cable gains 2% and a fast one loses a third. */
enum { WANTED_NETWORK_CHUNKS = 32 };
/* How many chunks a device's uploads may be ahead of the slowest rank's. Where cards share a link,
 * one would otherwise fill its ring while the downloads wait for another card's first chunk. */
enum { UPLOAD_LEAD = 2 };

/* The block that a rank keeps needs a slice only if the CPU is to reduce it. */
size_t slices_in_slot(enum kind kind, int size) {
    return kind_splits(kind) ? (size_t)MAX(size - !kind_reduces(kind), 1) : 1;
}

size_t cut_collective(const struct plan *plan, uint64_t longest) {
    const struct descriptor *call = &plan->descriptor;
    const struct limits *limits = plan->limits;
    size_t slices = slices_in_slot(call->kind, plan->size);
    /* Ranks that reduce on one host all work at every stage, so small chunks overlap nothing. */
    bool overlaps = !kind_reduces(call->kind) || plan->topology->hosts > 1;
    size_t least_on_host = limits->host_chunk_bytes / (overlaps ? 4 : 1);
    size_t least = call->on_device ? MIN_DEVICE_CHUNK : least_on_host;
    size_t most = call->on_device ? limits->slot_bytes : limits->host_chunk_bytes;
    size_t wanted = call->on_device             ? WANTED_DEVICE_CHUNKS
                    : plan->topology->hosts > 1 ? WANTED_NETWORK_CHUNKS
                                                : WANTED_HOST_CHUNKS;
    size_t chunk_bytes = MIN(round_up(MAX(longest * slices / wanted, least), least), most);
    return MAX(round_down(chunk_bytes / slices, CACHE_LINE), CACHE_LINE);
}

void await_free_header(const struct chunk *chunk) {
    const struct plan *plan = chunk->plan;
    add_wait(chunk, COUNTER_CHECKED, plan->topology->everyone,
             plan->sequence - (int64_t)plan->limits->header_count);
}

void open_collective(const struct chunk *chunk) {
    const struct plan *plan = chunk->plan;
    if (chunk->stage == STAGE_SUM) {
        add_step(chunk, STEP_CHECK);
        add_count(chunk, STEP_SIGNAL, COUNTER_CHECKED, plan->sequence);
        return;
    }
    if (chunk->stage == STAGE_UP) {
        await_free_header(chunk);
        add_step(chunk, STEP_PUBLISH);
    }
    /* Uploads write no output, so they need not wait for the check unless it cuts the op. */
    if (chunk->stage != STAGE_UP || plan->descriptor.open_ended)
        add_wait(chunk, COUNTER_CHECKED, only_rank(plan->rank), plan->sequence);
}

void await_free_slot(const struct chunk *chunk) {
    const struct plan *plan = chunk->plan;
    add_wait(chunk, COUNTER_DOWN, plan->topology->everyone,
             chunk->number + 1 - (int64_t)plan->limits->slot_count);
    if (plan->descriptor.on_device && !kind_starts_at_root(plan->descriptor.kind))
        add_wait(chunk, COUNTER_UP, without_rank(plan->topology->here, plan->rank),
                 chunk->number + 1 - UPLOAD_LEAD);
}

void upload_slices(const struct chunk *chunk) {
    const struct plan *plan = chunk->plan;
    bool stages_own = kind_reduces(plan->descriptor.kind) && plan->descriptor.on_device;
    for (int receiver = 0; receiver < plan->size; receiver++) {
        size_t bytes = slice_of(chunk, plan->blocks.to[receiver]);
        if (!bytes || (receiver == plan->rank && !stages_own))
            continue;
        add_copy(chunk, staged(chunk, plan->rank, slice_offset(plan, plan->rank, receiver)),
                 user(chunk, REGION_SEND, receiver, 0), bytes);
        if (!kind_splits(plan->descriptor.kind))
            break;
    }
}

/* Finds whether a block after the sender's covers the address `at`, and returns the address up to
 * which that answer holds. */
static uintptr_t end_of_cover(const struct plan *plan, int sender, uintptr_t at, bool *is_covered) {
    uintptr_t next_block = UINTPTR_MAX;
    for (int later = sender + 1; later < plan->size; later++) {
        uintptr_t begin = (uintptr_t)plan->overlapping_outputs[later];
        *is_covered = at - begin < plan->blocks.from[later];
        if (*is_covered)
            return begin + plan->blocks.from[later];
        if (begin > at && plan->blocks.from[later])
            next_block = MIN(next_block, begin);
    }
    return next_block;
}

void add_output(const struct chunk *chunk, int sender, struct place from, size_t bytes) {
    const struct plan *plan = chunk->plan;
    if (!plan->overlapping_outputs) {
        add_copy(chunk, user(chunk, REGION_RECV, sender, 0), from, bytes);
        return;
    }
    uintptr_t start = (uintptr_t)plan->overlapping_outputs[sender] + chunk->offset;
    for (size_t done = 0, end; done < bytes; done = end) {
        bool is_covered = false;
        end = MIN(end_of_cover(plan, sender, start + done, &is_covered) - start, bytes);
        add_copy(chunk, user(chunk, REGION_RECV, sender, done),
                 (struct place){from.region, from.rank, from.offset + done},
                 is_covered ? 0 : end - done);
    }
}

/* In place, another block may overwrite this one, so it is copied first and chunk by chunk.
 * Otherwise a device copies it whole, as each such copy is a kernel, for which ranks on one card
 * take turns. */
void keep_own_block(const struct chunk *chunk) {
    const struct plan *plan = chunk->plan;
    uint64_t bytes = plan->blocks.from[plan->rank];
    bool whole = plan->descriptor.on_device && plan->own_block_is_apart;
    if (!whole || !chunk->offset)
        add_output(chunk, plan->rank, user(chunk, REGION_SEND, plan->rank, 0),
                   whole ? bytes : slice_of(chunk, bytes));
}

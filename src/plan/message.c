/* Send and receive. A message has the channel of its pair of ranks, on which the sender is the up
 * stage and the receiver the down stage. Each host has its own copy of that channel, so between
 * hosts an out stage passes on what the first stage has done. */
#include "plan/chunk.h"

static struct place slot_of(const struct chunk *chunk) {
    const struct limits *limits = chunk->plan->limits;
    size_t slot = (size_t)chunk->number % limits->pair_slot_count;
    return (struct place){REGION_SLOTS, 0, slot * limits->pair_slot_bytes};
}

static size_t bytes_of(const struct chunk *chunk) {
    return slice_of(chunk, chunk->plan->descriptor.bytes);
}

static void notify_peer(const struct chunk *chunk, enum counter_name counter) {
    add_count(chunk, STEP_NOTIFY, counter, chunk->number + 1)->ranks = only_rank(chunk->plan->peer);
}

/* A device and the network want large chunks. Between CPUs, small ones stay in cache. */
static size_t message_cut(const struct plan *plan, uint64_t longest) {
    (void)longest;
    bool stays_in_cache =
        !plan->sender_is_on_device && topology_is_here(plan->topology, plan->peer);
    return stays_in_cache ? plan->limits->pair_host_chunk_bytes : plan->limits->pair_slot_bytes;
}

/* ---- Send ---- */

static void await_receiver(const struct chunk *chunk) {
    add_wait(chunk, COUNTER_DOWN, only_rank(chunk->plan->peer),
             chunk->number + 1 - (int64_t)chunk->plan->limits->pair_slot_count);
}

/* The header belongs to the first chunk's slot, and that chunk's signal makes both visible. A
 * device gets its copy and its signal together, so the header goes ahead of both. */
static void send_open(const struct chunk *chunk) {
    if (chunk->stage == STAGE_OUT)
        return;
    await_receiver(chunk);
    if (chunk->plan->descriptor.on_device)
        add_step(chunk, STEP_PUBLISH);
}

static void send_steps(const struct chunk *chunk) {
    const struct plan *plan = chunk->plan;
    if (chunk->stage == STAGE_OUT) {
        await_stage(chunk, STAGE_UP, only_rank(plan->rank));
        add_send(chunk, plan->peer, slot_of(chunk), slot_of(chunk), bytes_of(chunk));
        notify_peer(chunk, COUNTER_UP);
        return;
    }
    if (chunk->offset)
        await_receiver(chunk);
    add_copy(chunk, slot_of(chunk), user(chunk, REGION_SEND, 0, 0), bytes_of(chunk));
    /* The header shares the line that the receiver polls, so it is written just before the signal.
     * That line then changes cores only once. */
    if (!chunk->offset && !plan->descriptor.on_device)
        add_step(chunk, STEP_PUBLISH);
    end_chunk(chunk);
}

const struct algorithm send_algorithm = {KIND_BIT(KIND_SEND), NULL, message_cut, send_open,
                                         send_steps};

/* ---- Receive ---- */

/* A tagged receive publishes its clear-to-send, without which the message does not come. */
static void recv_open(const struct chunk *chunk) {
    const struct plan *plan = chunk->plan;
    if (chunk->stage == STAGE_OUT) {
        await_stage(chunk, STAGE_DOWN, only_rank(plan->rank));
        return;
    }
    if (plan->tag)
        add_step(chunk, STEP_PUBLISH);
    await_stage(chunk, STAGE_UP, only_rank(plan->peer));
    add_step(chunk, STEP_CHECK);
}

static void recv_steps(const struct chunk *chunk) {
    const struct plan *plan = chunk->plan;
    if (chunk->stage == STAGE_OUT) {
        await_stage(chunk, STAGE_DOWN, only_rank(plan->rank));
        notify_peer(chunk, COUNTER_DOWN);
        return;
    }
    if (chunk->offset)
        await_stage(chunk, STAGE_UP, only_rank(plan->peer));
    add_copy(chunk, user(chunk, REGION_RECV, 0, 0), slot_of(chunk), bytes_of(chunk));
    end_chunk(chunk);
}

const struct algorithm recv_algorithm = {KIND_BIT(KIND_RECV), NULL, message_cut, recv_open,
                                         recv_steps};

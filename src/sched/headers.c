#include "sched/headers.h"

#include "base/crc32c.h"
#include "diag/status_page.h"
#include "exec/verify.h"
#include "net/net.h"
#include "sched/refusal.h"
#include "shm/doorbell.h"

#include <inttypes.h>
#include <string.h>

_Static_assert(sizeof(struct descriptor) <= sizeof(((struct header *)0)->descriptor),
               "a descriptor must fit a header");
_Static_assert(2 * sizeof(uint64_t) * FERRY_MAX_RANKS <= sizeof(((struct header *)0)->data),
               "the lengths of all blocks must fit a header");

uint64_t notify_hosts(const struct exec_context *context, void *data, size_t bytes, counter *word,
                      uint32_t value) {
    const struct topology *topology = &context->arena->topology;
    uint64_t sequence = 0;
    for (int turn = 1; turn < topology->hosts; turn++) {
        int host = (topology->host + turn) % topology->hosts;
        int relay = topology_relay(topology, host, context->arena->rank);
        net_put(context->net, relay, data, data, bytes);
        sequence = net_signal(context->net, relay, word, value);
    }
    return sequence;
}

void notify_peer(const struct exec_context *context, int peer, void *data, size_t bytes,
                 counter *word, uint32_t value) {
    arena_signal(context->arena, word, value);
    if (!topology_is_here(&context->arena->topology, peer)) {
        net_put(context->net, peer, data, data, bytes);
        net_signal(context->net, peer, word, value);
    }
}

/* ---- Collectives ---- */

static uint32_t checksum_of(const struct descriptor *descriptor, int64_t sequence) {
    return crc32c(~(uint32_t)sequence, descriptor, sizeof *descriptor);
}

static void publish_collective(struct run *run) {
    const struct plan *plan = &run->op.plan;
    struct arena *arena = run->context->arena;
    struct header *header = arena_header(arena, plan->rank, plan->sequence);
    memcpy(header->descriptor, &plan->descriptor, sizeof plan->descriptor);
    if (arena->checksums)
        header->checksum = checksum_of(&plan->descriptor, plan->sequence);
    if (plan->descriptor.has_blocks)
        memcpy(header->data, plan->blocks.to, plan_inline_bytes(plan));
    arena_post_signal(arena, &header->sequence, (uint32_t)plan->sequence);
    run->is_published = true;
    /* Fetch the header that the check waits for first, while this rank does its bookkeeping. */
    if (plan->size > 1)
        __builtin_prefetch(arena_header(arena, plan->rank ? 0 : 1, plan->sequence));
    if (run->context->net)
        run->net_sequence = notify_hosts(run->context, &header->checksum,
                                         HEADER_FIXED_BYTES - offsetof(struct header, checksum) +
                                             plan_inline_bytes(plan),
                                         &header->sequence, (uint32_t)plan->sequence);
}

static bool fail_unreadable(const struct run *run, int writer) {
    const struct arena *arena = run->context->arena;
    struct text hop = {0};
    text_add(&hop,
             "in the arena, between rank %d's description of the call and rank %d's reading of it",
             global_rank(arena->rank_map, writer), arena_global_rank(arena));
    return fail_at_hop(run, &hop);
}

/* Returns whether every rank has described the op in the very words of this one, as they mostly do.
 * That leaves nothing to compare. */
static bool all_are_identical(struct run *run) {
    const struct plan *plan = &run->op.plan;
    const struct arena *arena = run->context->arena;
    if (plan->descriptor.has_blocks || plan->descriptor.on_device || arena->checksums)
        return false;
    for (int rank = 0; rank < plan->size; rank++) {
        if (rank != plan->rank &&
            memcmp(arena_header(arena, rank, plan->sequence)->descriptor,
                   (const void *)&plan->descriptor, sizeof plan->descriptor) != 0)
            return false;
        run->op.factors[rank] = plan->descriptor.factor;
    }
    return true;
}

/* This rank's own header is not read back, as its line has by now gone to another core. */
static bool read_headers(struct run *run, struct header_set *set) {
    const struct plan *plan = &run->op.plan;
    const struct arena *arena = run->context->arena;
    set->sequence = (uint64_t)plan->sequence;
    for (int rank = 0; rank < plan->size; rank++) {
        const struct header *header = arena_header(arena, rank, plan->sequence);
        struct descriptor *descriptor = &set->descriptors[rank];
        memcpy(descriptor,
               rank == plan->rank ? (const void *)&plan->descriptor : header->descriptor,
               sizeof *descriptor);
        if (descriptor->bytes > plan->limits->max_block_bytes ||
            (arena->checksums && header->checksum != checksum_of(descriptor, plan->sequence)))
            return fail_unreadable(run, rank);
        set->lengths[rank] = (const uint64_t *)header->data;
        run->op.factors[rank] = descriptor->factor;
    }
    return true;
}

/* A capability counts for the communicator only if every rank's device has passed its check. */
static void agree_on_capabilities(const struct arena *arena, const struct header_set *set) {
    unsigned common = set->descriptors[0].capabilities;
    for (int rank = 1; rank < set->size; rank++)
        common &= set->descriptors[rank].capabilities;
    atomic_store_explicit(&arena->status_entry->capabilities, common, memory_order_relaxed);
}

static bool await_headers(const struct run *run, struct watchdog *watchdog, struct wait *wait) {
    const struct plan *plan = &run->op.plan;
    struct arena *arena = run->context->arena;
    const struct ranks *awaited =
        run->is_published ? &arena->topology.others : &arena->topology.everyone;
    if (watchdog->is_tick)
        refusals_foresee(arena, plan);
    return wait_for(watchdog, wait,
                    (struct condition){&arena_header(arena, 0, plan->sequence)->sequence,
                                       HEADER_COUNT * sizeof(struct header), awaited,
                                       (uint32_t)plan->sequence});
}

static __attribute__((noinline)) bool compare_headers(struct run *run, struct header_set *set) {
    struct plan *plan = &run->op.plan;
    struct arena *arena = run->context->arena;
    if (!read_headers(run, set) || !refusals_agree(arena, set))
        return false;
    uint64_t longest;
    if (headers_compare(set, &longest) != FERRY_OK) {
        arena_fail(arena, FERRY_MISMATCH);
        return false;
    }
    if (plan->descriptor.on_device)
        agree_on_capabilities(arena, set);
    if (plan->descriptor.open_ended)
        plan_cut(plan, longest);
    return true;
}

static bool check_collective(struct run *run, struct header_set *set, struct watchdog *watchdog,
                             struct wait *wait) {
    return await_headers(run, watchdog, wait) &&
           (all_are_identical(run) || compare_headers(run, set));
}

/* ---- Messages ---- */

static struct message_header *message_header_of(const struct run *run, int64_t chunk) {
    return &run->channel->pair->headers[chunk % PAIR_SLOT_COUNT];
}

static void publish_send(const struct run *run, int64_t chunk) {
    const struct plan *plan = &run->op.plan;
    struct message_header *header = message_header_of(run, chunk);
    *header = (struct message_header){plan->descriptor.bytes, plan->descriptor.dtype,
                                      plan->sender_is_on_device};
    if (!topology_is_here(plan->topology, plan->peer))
        net_put(run->context->net, plan->peer, header, header, sizeof *header);
}

/* A receive gets here only after the one before it has seen its message, so the sender has always
 * read the previous clear-to-send. */
static void publish_cts(const struct run *run) {
    struct pair *pair = run->channel->pair;
    pair->cts_rts = run->rts;
    notify_peer(run->context, run->op.plan.peer, &pair->cts_rts, sizeof pair->cts_rts,
                &pair->cts_sent, (uint32_t)run->op.plan.sequence);
}

ferry_result header_compare_message(const struct arena *arena, int sender,
                                    struct message_header header,
                                    const struct descriptor *receive) {
    int from = global_rank(arena->rank_map, sender), to = arena_global_rank(arena);
    if (header.bytes != receive->bytes)
        return fail(FERRY_MISMATCH,
                    "rank %d sent %" PRIu64 " bytes to rank %d, whose recv takes %" PRIu64, from,
                    header.bytes, to, receive->bytes);
    if (header.sender_is_on_device > 1 || header.dtype >= DTYPE_COUNT)
        return fail(FERRY_CORRUPTED, "on rank %d, rank %d's message is unreadable", to, from);
    if (header.bytes && !dtypes_match(header.dtype, receive->dtype))
        return fail(FERRY_MISMATCH, "rank %d sent %s to rank %d, whose recv takes %s", from,
                    dtype_name(header.dtype), to, dtype_name(receive->dtype));
    return FERRY_OK;
}

static bool check_message(struct run *run, int64_t chunk) {
    struct plan *plan = &run->op.plan;
    struct arena *arena = run->context->arena;
    /* The start of a short message then travels together with its header. */
    if (!plan->descriptor.on_device && plan->descriptor.bytes <= 4 * KIB)
        for (size_t at = 0; at < MIN(plan->descriptor.bytes, KIB); at += CACHE_LINE)
            __builtin_prefetch(channel_pair_slot(run->channel, arena, chunk) + at);
    struct message_header header = *message_header_of(run, chunk);
    ferry_result result = header_compare_message(arena, plan->peer, header, &plan->descriptor);
    if (result != FERRY_OK) {
        arena_fail(arena, result);
        return false;
    }
    if (plan->sender_is_on_device != header.sender_is_on_device) {
        plan->sender_is_on_device = header.sender_is_on_device;
        plan_cut(plan, header.bytes);
    }
    return true;
}

/* ---- Both ---- */

void header_publish(struct run *run, int64_t chunk) {
    if (is_collective(&run->record))
        publish_collective(run);
    else if (run->op.plan.descriptor.kind == KIND_SEND)
        publish_send(run, chunk);
    else
        publish_cts(run);
}

bool header_check(struct run *run, int64_t chunk, struct header_set *set, struct watchdog *watchdog,
                  struct wait *wait) {
    run->is_checked = is_collective(&run->record) ? check_collective(run, set, watchdog, wait)
                                                  : check_message(run, chunk);
    return run->is_checked;
}

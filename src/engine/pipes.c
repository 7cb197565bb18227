#include "base/uncached.h"
#include "engine/copier.h"
#include "engine/progress.h"
#include "engine/verify.h"
#include "net/net.h"
#include "shm/doorbell.h"

#include <inttypes.h>
#include <string.h>

/* One end of one channel, and the transfer at its front. */
struct flow {
    struct endpoint *endpoint;
    struct pair_end *end;
    struct transfer *transfer;
    struct pair *pair;
    char *slots;
};

static bool is_remote(const struct endpoint *endpoint, int peer) {
    return !topology_is_here(&endpoint->arena.topology, peer);
}

void pair_signal(struct endpoint *endpoint, int peer, void *data, size_t bytes, counter *word,
                 uint32_t value) {
    arena_signal(&endpoint->arena, word, value);
    if (is_remote(endpoint, peer)) {
        net_put(endpoint->net, peer, data, data, bytes);
        net_signal(endpoint->net, peer, word, value);
    }
}

static size_t chunks_of(const struct transfer *transfer) {
    return MAX(divide_up(transfer->bytes, transfer->slice_bytes), 1);
}

static counter *own_counter(const struct flow *flow) {
    return flow->transfer->sends ? &flow->pair->sent : &flow->pair->taken;
}

static bool await_turn(const struct flow *flow) {
    struct transfer *transfer = flow->transfer;
    uint32_t next = flow->end->chunks + 1;
    struct condition condition =
        transfer->sends ? condition_at(&flow->pair->taken, transfer->peer, next - PAIR_SLOT_COUNT)
                        : condition_at(&flow->pair->sent, transfer->peer, next);
    return wait_for(&flow->endpoint->watch, &transfer->wait, condition);
}

static void write_head(const struct flow *flow, struct message_header *head) {
    struct transfer *send = flow->transfer;
    size_t room = flow->endpoint->arena.pair_slot_bytes;
    bool stays_in_cache = !send->task.device && !is_remote(flow->endpoint, send->peer);
    send->slice_bytes = stays_in_cache ? MIN(room, HOST_SLICE_BYTES) : room;
    *head = (struct message_header){send->bytes, (uint32_t)send->slice_bytes, send->dtype};
}

static bool accept_head(const struct flow *flow, struct message_header head) {
    struct arena *arena = &flow->endpoint->arena;
    struct transfer *receive = flow->transfer;
    int sender = global_rank(arena->rank_map, receive->peer);
    if (head.bytes != receive->bytes)
        arena_fail(arena, fail(FERRY_MISMATCH,
                               "rank %d sent %" PRIu64 " bytes to rank %d, whose recv takes %zu",
                               sender, head.bytes, arena_global_rank(arena), receive->bytes));
    else if (!head.slice_bytes || head.slice_bytes > arena->pair_slot_bytes ||
             head.dtype >= DTYPE_COUNT)
        arena_fail_here(arena, fail(FERRY_CORRUPTED, "rank %d's message is unreadable", sender));
    else if (head.bytes && !dtypes_match(head.dtype, receive->dtype))
        arena_fail(arena, fail(FERRY_MISMATCH, "rank %d sent %s to rank %d, whose recv takes %s",
                               sender, dtype_name(head.dtype), arena_global_rank(arena),
                               dtype_name(receive->dtype)));
    else
        receive->slice_bytes = head.slice_bytes;
    return receive->slice_bytes != 0;
}

/* Only the first receive of a channel grants, so the sender has always used the previous grant. */
static void grant(const struct flow *flow) {
    struct transfer *receive = flow->transfer;
    struct peer *peer = &flow->endpoint->transfers.peers[receive->peer];
    receive->granted = true;
    flow->pair->granted_offer = receive->offer;
    pair_signal(flow->endpoint, receive->peer, &flow->pair->granted_offer,
                sizeof flow->pair->granted_offer, &flow->pair->granted, ++peer->grants_made);
}

static bool begin(const struct flow *flow) {
    struct transfer *transfer = flow->transfer;
    struct message_header *head = &flow->pair->headers[flow->end->chunks % PAIR_SLOT_COUNT];
    if (!transfer->sends && transfer->tag && !transfer->granted)
        grant(flow);
    if (!progress_task_is_ready(&transfer->task, &transfer->wait) || !await_turn(flow))
        return false;
    if (transfer->sends) {
        write_head(flow, head);
        return true;
    }
    return !transfer_follows_overlap(transfer) && accept_head(flow, *head);
}

static void move_chunk(const struct flow *flow) {
    struct transfer *transfer = flow->transfer;
    struct arena *arena = &flow->endpoint->arena;
    size_t offset = transfer->chunks_moved++ * transfer->slice_bytes;
    size_t bytes = window_bytes(transfer->bytes, offset, transfer->slice_bytes);
    char *slot = flow->slots + flow->end->chunks++ % PAIR_SLOT_COUNT * arena->pair_slot_bytes;
    char *user = bytes ? transfer->buffer + offset : NULL;
    struct copy copy = transfer->sends ? (struct copy){slot, user, bytes, FERRY_TO_HOST}
                                       : (struct copy){user, slot, bytes, FERRY_TO_DEVICE};
    /* The checksums then also vouch for the head, and for the message that a tag was granted to. */
    uint32_t seed =
        seed_of_inputs((int64_t)(flow->end->chunks + transfer->slice_bytes) + transfer->tag);
    if (transfer->task.device) {
        proxy_copy_and_signal(&transfer->task, transfer->sends ? QUEUE_UP : QUEUE_DOWN, &copy,
                              bytes != 0, seed, own_counter(flow), flow->end->chunks);
    } else {
        if (!transfer->sends && transfer->bytes >= LEAST_UNCACHED_BYTES) {
            uncached_copy(copy.to, copy.from, bytes);
            uncached_fence();
        } else if (bytes) {
            memcpy(copy.to, copy.from, bytes);
        }
        if (bytes && arena->checksums)
            verify_copy(&transfer->task, copy, copy.from, copy.to, seed);
        arena_signal(arena, own_counter(flow), flow->end->chunks);
    }
    flow->endpoint->watch.pass.moved = true;
}

/* Tells a peer on another host of the chunks that have landed here. */
static void forward_chunks(const struct flow *flow) {
    struct transfer *transfer = flow->transfer;
    struct net *net = flow->endpoint->net;
    uint32_t first = flow->end->chunks - (uint32_t)transfer->chunks_moved;
    for (size_t *done = &transfer->chunks_forwarded; *done < transfer->chunks_moved; ++*done) {
        uint32_t chunk = first + (uint32_t)*done, place = chunk % PAIR_SLOT_COUNT;
        if (!counter_reached(atomic_load(own_counter(flow)), chunk + 1))
            return;
        if (transfer->sends) {
            char *slot = flow->slots + place * flow->endpoint->arena.pair_slot_bytes;
            struct message_header *head = &flow->pair->headers[place];
            net_put(net, transfer->peer, head, head, *done ? 0 : sizeof *head);
            net_put(net, transfer->peer, slot, slot,
                    window_bytes(transfer->bytes, *done * transfer->slice_bytes,
                                 transfer->slice_bytes));
        }
        transfer->last_sequence = net_signal(net, transfer->peer, own_counter(flow), chunk + 1);
    }
}

static bool is_cancelled(const struct flow *flow) {
    const struct transfer *transfer = flow->transfer;
    return !transfer->sends && !transfer->tag && !transfer->slice_bytes &&
           transfers_give_up_receives(flow->endpoint) &&
           !counter_reached(atomic_load(&flow->pair->sent), flow->end->chunks + 1);
}

/* Moves one chunk at most, so that all channels advance together. */
static ferry_result advance(const struct flow *flow) {
    struct transfer *transfer = flow->transfer;
    struct endpoint *endpoint = flow->endpoint;
    endpoint->watch.pass.uses_device |= transfer->task.device != NULL;
    if (is_cancelled(flow))
        return FERRY_ABORTED;
    bool has_turn = !transfer->slice_bytes
                        ? begin(flow)
                        : transfer->chunks_moved < chunks_of(transfer) && await_turn(flow);
    if (has_turn)
        move_chunk(flow);
    bool has_moved_all = transfer->slice_bytes && transfer->chunks_moved == chunks_of(transfer);
    /* Asking wait_for about what is over would restart the clock of the wait after it. */
    bool landed =
        has_moved_all &&
        (transfer->chunks_forwarded == transfer->chunks_moved ||
         wait_for(&endpoint->watch, &transfer->wait,
                  condition_at(own_counter(flow), endpoint->arena.rank, flow->end->chunks)));
    if (is_remote(endpoint, transfer->peer))
        forward_chunks(flow);
    return landed && !arena_has_failed(&endpoint->arena) ? FERRY_OK : FERRY_PENDING;
}

static void advance_end(struct endpoint *endpoint, struct pair_end *end, int sender, int receiver,
                        enum channel_kind kind) {
    struct transfer *transfer = (struct transfer *)end->transfers.first;
    if (!transfer)
        return;
    const struct arena *arena = &endpoint->arena;
    size_t number = arena_pair_number(arena, sender, receiver, kind);
    struct flow flow = {endpoint, end, transfer, &arena->pairs[number],
                        arena_pair_slots(arena, number)};
    ferry_result result = advance(&flow);
    if (result == FERRY_PENDING)
        return;
    task_list_take(&end->transfers);
    endpoint->watch.pass.moved = true;
    if (transfer->sends && is_remote(endpoint, receiver))
        task_list_add(&endpoint->transfers.peers[receiver].unacknowledged, &transfer->task);
    else
        transfer_finish(transfer, result);
}

/* A send to another host finishes once that has acknowledged it, so that this process may end at
 * once. It has left its channel meanwhile, so the next send need not wait for the round trip. */
static void finish_acknowledged(struct endpoint *endpoint, struct task_list *sends) {
    for (struct transfer *send; (send = (struct transfer *)sends->first);) {
        if (!net_is_acked(endpoint->net, send->peer, send->last_sequence)) {
            wait_for_network(&endpoint->watch, &send->wait, send->peer);
            return;
        }
        if (arena_has_failed(&endpoint->arena))
            return;
        task_list_take(sends);
        transfer_finish(send, FERRY_OK);
    }
}

void pipes_advance(struct endpoint *endpoint, int rank) {
    struct peer *peer = &endpoint->transfers.peers[rank];
    for (int kind = 0; kind < CHANNEL_KINDS; kind++) {
        advance_end(endpoint, &peer->out[kind], endpoint->arena.rank, rank, kind);
        advance_end(endpoint, &peer->in[kind], rank, endpoint->arena.rank, kind);
    }
    finish_acknowledged(endpoint, &peer->unacknowledged);
}

#include "arena/bell.h"
#include "base/uncached.h"
#include "engine/copier.h"
#include "engine/progress.h"
#include "engine/verify.h"
#include "net/net.h"

#include <inttypes.h>
#include <string.h>

/* One end of one pipe, and the transfer at its front. */
struct flow {
    struct endpoint *endpoint;
    struct pipe_end *end;
    struct transfer *transfer;
    struct pipe *pipe;
    char *slots;
};

static bool is_remote(const struct endpoint *endpoint, int peer) {
    return !spread_is_here(&endpoint->arena.spread, peer);
}

void pipe_post(struct endpoint *endpoint, int peer, void *data, size_t bytes, counter *word,
               uint32_t value) {
    arena_post(&endpoint->arena, word, value);
    if (is_remote(endpoint, peer)) {
        net_put(endpoint->net, peer, data, data, bytes);
        net_post(endpoint->net, peer, word, value);
    }
}

static size_t pieces_of(const struct transfer *transfer) {
    return MAX(divide_up(transfer->bytes, transfer->chunk_bytes), 1);
}

static counter *own_counter(const struct flow *flow) {
    return flow->transfer->sends ? &flow->pipe->sent : &flow->pipe->taken;
}

static bool await_turn(const struct flow *flow) {
    struct transfer *transfer = flow->transfer;
    uint32_t next = flow->end->pieces + 1;
    struct goal goal = transfer->sends
                           ? goal_at(&flow->pipe->taken, transfer->peer, next - PIPE_SLOT_COUNT)
                           : goal_at(&flow->pipe->sent, transfer->peer, next);
    return wait_for(&flow->endpoint->watch, &transfer->wait, goal);
}

static void write_head(const struct flow *flow, struct message_head *head) {
    struct transfer *send = flow->transfer;
    size_t room = flow->endpoint->arena.pipe_slot_bytes;
    bool stays_in_cache = !send->task.device && !is_remote(flow->endpoint, send->peer);
    send->chunk_bytes = stays_in_cache ? MIN(room, HOST_CHUNK_BYTES) : room;
    *head = (struct message_head){send->bytes, (uint32_t)send->chunk_bytes, send->dtype};
}

static bool accept_head(const struct flow *flow, struct message_head head) {
    struct arena *arena = &flow->endpoint->arena;
    struct transfer *receive = flow->transfer;
    int sender = job_rank(arena->group, receive->peer);
    if (head.bytes != receive->bytes)
        arena_fail(arena, fail(FERRY_MISMATCH,
                               "rank %d sent %" PRIu64 " bytes to rank %d, whose recv takes %zu",
                               sender, head.bytes, arena_job_rank(arena), receive->bytes));
    else if (!head.chunk_bytes || head.chunk_bytes > arena->pipe_slot_bytes ||
             head.dtype >= DTYPE_COUNT)
        arena_fail_here(arena, fail(FERRY_CORRUPTED, "rank %d's message is unreadable", sender));
    else if (head.bytes && !dtypes_match(head.dtype, receive->dtype))
        arena_fail(arena,
                   fail(FERRY_MISMATCH, "rank %d sent %s to rank %d, whose recv takes %s", sender,
                        dtype_name(head.dtype), arena_job_rank(arena), dtype_name(receive->dtype)));
    else
        receive->chunk_bytes = head.chunk_bytes;
    return receive->chunk_bytes != 0;
}

/* Only the first receive of a pipe grants, so the sender has always used the previous grant. */
static void grant(const struct flow *flow) {
    struct transfer *receive = flow->transfer;
    struct peer *peer = &flow->endpoint->transfers.peers[receive->peer];
    receive->granted = true;
    flow->pipe->granted_offer = receive->offer;
    pipe_post(flow->endpoint, receive->peer, &flow->pipe->granted_offer,
              sizeof flow->pipe->granted_offer, &flow->pipe->granted, ++peer->grants_made);
}

static bool begin(const struct flow *flow) {
    struct transfer *transfer = flow->transfer;
    struct message_head *head = &flow->pipe->heads[flow->end->pieces % PIPE_SLOT_COUNT];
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

static void move_piece(const struct flow *flow) {
    struct transfer *transfer = flow->transfer;
    struct arena *arena = &flow->endpoint->arena;
    size_t offset = transfer->pieces_moved++ * transfer->chunk_bytes;
    size_t bytes = window_bytes(transfer->bytes, offset, transfer->chunk_bytes);
    char *slot = flow->slots + flow->end->pieces++ % PIPE_SLOT_COUNT * arena->pipe_slot_bytes;
    char *user = bytes ? transfer->buffer + offset : NULL;
    struct copy copy = transfer->sends ? (struct copy){slot, user, bytes, FERRY_TO_HOST}
                                       : (struct copy){user, slot, bytes, FERRY_TO_DEVICE};
    /* The seals then also vouch for the head, and for the message that a tag was granted to. */
    uint32_t seed =
        seed_of_inputs((int64_t)(flow->end->pieces + transfer->chunk_bytes) + transfer->tag);
    if (transfer->task.device) {
        copier_copy_and_post(&transfer->task, transfer->sends ? QUEUE_UP : QUEUE_DOWN, &copy,
                             bytes != 0, seed, own_counter(flow), flow->end->pieces);
    } else {
        if (!transfer->sends && transfer->bytes >= LEAST_UNCACHED_BYTES) {
            uncached_copy(copy.to, copy.from, bytes);
            uncached_fence();
        } else if (bytes) {
            memcpy(copy.to, copy.from, bytes);
        }
        if (bytes && arena->seals)
            verify_copy(&transfer->task, copy, copy.from, copy.to, seed);
        arena_post(arena, own_counter(flow), flow->end->pieces);
    }
    flow->endpoint->watch.pass.moved = true;
}

/* Tells a peer on another host of the pieces that have landed here. */
static void forward_pieces(const struct flow *flow) {
    struct transfer *transfer = flow->transfer;
    struct net *net = flow->endpoint->net;
    uint32_t first = flow->end->pieces - (uint32_t)transfer->pieces_moved;
    for (size_t *done = &transfer->pieces_forwarded; *done < transfer->pieces_moved; ++*done) {
        uint32_t piece = first + (uint32_t)*done, place = piece % PIPE_SLOT_COUNT;
        if (!counter_reached(atomic_load(own_counter(flow)), piece + 1))
            return;
        if (transfer->sends) {
            char *slot = flow->slots + place * flow->endpoint->arena.pipe_slot_bytes;
            struct message_head *head = &flow->pipe->heads[place];
            net_put(net, transfer->peer, head, head, *done ? 0 : sizeof *head);
            net_put(net, transfer->peer, slot, slot,
                    window_bytes(transfer->bytes, *done * transfer->chunk_bytes,
                                 transfer->chunk_bytes));
        }
        transfer->last_ticket = net_post(net, transfer->peer, own_counter(flow), piece + 1);
    }
}

static bool is_cancelled(const struct flow *flow) {
    const struct transfer *transfer = flow->transfer;
    return !transfer->sends && !transfer->tag && !transfer->chunk_bytes &&
           transfers_give_up_receives(flow->endpoint) &&
           !counter_reached(atomic_load(&flow->pipe->sent), flow->end->pieces + 1);
}

/* Moves one piece at most, so that all pipes advance together. */
static ferry_result advance(const struct flow *flow) {
    struct transfer *transfer = flow->transfer;
    struct endpoint *endpoint = flow->endpoint;
    endpoint->watch.pass.uses_device |= transfer->task.device != NULL;
    if (is_cancelled(flow))
        return FERRY_ABORTED;
    bool has_turn = !transfer->chunk_bytes
                        ? begin(flow)
                        : transfer->pieces_moved < pieces_of(transfer) && await_turn(flow);
    if (has_turn)
        move_piece(flow);
    bool has_moved_all = transfer->chunk_bytes && transfer->pieces_moved == pieces_of(transfer);
    /* Asking wait_for about what is over would restart the clock of the wait after it. */
    bool landed = has_moved_all &&
                  (transfer->pieces_forwarded == transfer->pieces_moved ||
                   wait_for(&endpoint->watch, &transfer->wait,
                            goal_at(own_counter(flow), endpoint->arena.rank, flow->end->pieces)));
    if (is_remote(endpoint, transfer->peer))
        forward_pieces(flow);
    return landed && !arena_has_failed(&endpoint->arena) ? FERRY_OK : FERRY_PENDING;
}

static void advance_end(struct endpoint *endpoint, struct pipe_end *end, int sender, int receiver,
                        enum pipe_kind kind) {
    struct transfer *transfer = (struct transfer *)end->transfers.first;
    if (!transfer)
        return;
    const struct arena *arena = &endpoint->arena;
    size_t number = arena_pipe_number(arena, sender, receiver, kind);
    struct flow flow = {endpoint, end, transfer, &arena->pipes[number],
                        arena_pipe_slots(arena, number)};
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
 * once. It has left its pipe meanwhile, so the next send need not wait for the round trip. */
static void finish_acknowledged(struct endpoint *endpoint, struct task_list *sends) {
    for (struct transfer *send; (send = (struct transfer *)sends->first);) {
        if (!net_has_sent(endpoint->net, send->peer, send->last_ticket)) {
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
    for (int kind = 0; kind < PIPE_KIND_COUNT; kind++) {
        advance_end(endpoint, &peer->out[kind], endpoint->arena.rank, rank, kind);
        advance_end(endpoint, &peer->in[kind], rank, endpoint->arena.rank, kind);
    }
    finish_acknowledged(endpoint, &peer->unacknowledged);
}

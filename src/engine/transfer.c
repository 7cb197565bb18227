/* The life of a transfer, from its issue to its end. */
#include "engine/attachment.h"
#include "engine/progress.h"
#include "net/net.h"

#include <stdlib.h>

static ferry_result prepare_device(struct transfer *transfer) {
    const struct arena *arena = &transfer->task.endpoint->arena;
    enum channel_kind kind = pair_kind_of(transfer);
    size_t pair = transfer->sends ? arena_pair_number(arena, arena->rank, transfer->peer, kind)
                                  : arena_pair_number(arena, transfer->peer, arena->rank, kind);
    TRY(attachment_prepare(&transfer->task, arena_pair_slots(arena, pair),
                           PAIR_SLOT_COUNT * arena->pair_slot_bytes, NULL));
    return progress_watch_stream(&transfer->task);
}

static void describe(struct transfer *transfer) {
    struct task *task = &transfer->task;
    task->record = (struct op_record){{.bytes = transfer->bytes,
                                       .kind = transfer->sends ? KIND_SEND : KIND_RECV,
                                       .on_device = task->device != NULL},
                                      .tag = transfer->tag,
                                      .peer = (int16_t)transfer->peer};
    *(transfer->sends ? &task->bytes_sent : &task->bytes_received) = transfer->bytes;
}

ferry_result transfer_issue(struct transfer *transfer) {
    struct arena *arena = &transfer->task.endpoint->arena;
    transfer->task.is_transfer = true;
    describe(transfer);
    transfer->wait = (struct wait){&transfer->task.record, .timeout = transfer->task.timeout};
    ferry_result result = transfer->task.device ? prepare_device(transfer) : FERRY_OK;
    if (result != FERRY_OK)
        return arena_fail_here(arena, result);
    progress_submit(&transfer->task);
    return FERRY_OK;
}

static struct span span_of(const struct transfer *transfer) {
    return (struct span){(uintptr_t)transfer->buffer,
                         (uintptr_t)transfer->buffer + transfer->bytes};
}

bool transfer_follows_overlap(const struct transfer *receive) {
    for (const struct transfer *earlier = receive->task.endpoint->transfers.receives;
         earlier != receive; earlier = earlier->next_receive)
        if (spans_overlap(span_of(earlier), span_of(receive)))
            return true;
    return false;
}

static struct transfer **link_to(struct transfers *transfers, const struct transfer *receive) {
    struct transfer **link = &transfers->receives;
    while (*link != receive)
        link = &(*link)->next_receive;
    return link;
}

void transfers_add(struct endpoint *endpoint, struct transfer *transfer) {
    struct transfers *transfers = &endpoint->transfers;
    if (transfer->sends) {
        struct peer *peer = &transfers->peers[transfer->peer];
        transfers->send_count++;
        task_list_add(transfer->tag ? &peer->ungranted : &peer->out[CHANNEL_PLAIN].transfers,
                      &transfer->task);
    } else {
        *link_to(transfers, NULL) = transfer;
        task_list_add(&transfers->unmatched, &transfer->task);
    }
}

void transfer_finish(struct transfer *transfer, ferry_result result) {
    struct transfers *transfers = &transfer->task.endpoint->transfers;
    if (transfer->sends)
        transfers->send_count--;
    else
        *link_to(transfers, transfer) = transfer->next_receive;
    if (transfer->source && result == FERRY_OK)
        *transfer->source = transfer->peer;
    progress_finish(&transfer->task, result);
}

bool transfers_give_up_receives(const struct endpoint *endpoint) {
    return atomic_load(&endpoint->closing) && !endpoint->transfers.send_count &&
           !endpoint->stages.calls.first;
}

void transfers_advance(struct endpoint *endpoint) {
    if (!endpoint->transfers.send_count && !endpoint->transfers.receives)
        return;
    matching_advance(endpoint);
    for (int peer = 0; peer < endpoint->arena.size; peer++)
        pipes_advance(endpoint, peer);
    /* Or two ranks that each have a send left over would wait out the timeout. */
    if (endpoint->watch.probing && atomic_load(&endpoint->destroyed) &&
        !atomic_load(&endpoint->inbox) && endpoint->transfers.send_count &&
        !endpoint->transfers.receives) {
        atomic_store(&arena_own_block(&endpoint->arena)->state, RANK_CLOSING);
        if (endpoint->net)
            net_announce(endpoint->net, RANK_CLOSING);
    }
}

void transfers_drop(struct transfers *transfers, struct task_list *dropped) {
    task_list_move(dropped, &transfers->unmatched);
    for (struct peer *peer = transfers->peers; peer < transfers->peers + FERRY_MAX_RANKS; peer++) {
        task_list_move(dropped, &peer->ungranted);
        task_list_move(dropped, &peer->unacknowledged);
        for (int kind = 0; kind < CHANNEL_KINDS; kind++) {
            task_list_move(dropped, &peer->out[kind].transfers);
            task_list_move(dropped, &peer->in[kind].transfers);
        }
    }
    transfers->send_count = 0;
    transfers->receives = NULL;
}

void transfers_free(struct transfers *transfers) {
    for (struct peer *peer = transfers->peers; peer < transfers->peers + FERRY_MAX_RANKS; peer++)
        for (struct offer *offer; (offer = peer->offers); free(offer))
            peer->offers = offer->next;
}

#include "sched/tags.h"

#include "sched/headers.h"

#include <search.h>

static int compare_numbers(int64_t a, int64_t b) {
    return (a > b) - (a < b);
}

static void fail_out_of_memory(const struct tags *tags) {
    arena_fail_here(tags->context->arena, fail_system("cannot note a tagged message"));
}

static void fail_unreadable(const struct tags *tags, int peer) {
    struct arena *arena = tags->context->arena;
    arena_fail_here(arena, fail(FERRY_CORRUPTED, "rank %d's tagged messages are unreadable",
                                global_rank(arena->rank_map, peer)));
}

/* ---- Sends ---- */

static int compare_sends(const void *left, const void *right) {
    const struct run *a = left, *b = right;
    int by_peer = compare_numbers(a->op.plan.peer, b->op.plan.peer);
    return by_peer ? by_peer : compare_numbers(a->rts, b->rts);
}

void tags_add_send(struct tags *tags, struct message *send) {
    int receiver = send->run.op.plan.peer;
    struct tag_peer *peer = &tags->peers[receiver];
    if (TAILQ_EMPTY(&peer->sends))
        TAILQ_INIT(&peer->sends);
    TAILQ_INSERT_TAIL(&peer->sends, send, unmatched);
    if (!peer->unannounced)
        peer->unannounced = send;
    add_rank(&tags->receivers, receiver);
}

/* A full ring of RTS needs no wait of its own, as the wait for a CTS is for the same rank. */
static void send_rts(struct tags *tags, int receiver, struct pair *pair) {
    struct tag_peer *peer = &tags->peers[receiver];
    for (struct message *send;
         (send = peer->unannounced) &&
         counter_reached(atomic_load(&pair->rts_received), peer->rts_sent + 1 - RTS_COUNT);) {
        peer->unannounced = TAILQ_NEXT(send, unmatched);
        send->run.rts = peer->rts_sent++;
        if (!tsearch(&send->run, &tags->announced, compare_sends)) {
            fail_out_of_memory(tags);
            return;
        }
        int32_t *tag = &pair->rts_tags[send->run.rts % RTS_COUNT];
        *tag = send->run.op.plan.tag;
        notify_peer(tags->context, receiver, tag, sizeof *tag, &pair->rts_sent, peer->rts_sent);
        tags->watchdog->poll.moved = true;
    }
}

static void receive_cts(struct tags *tags, int receiver, struct pair *pair,
                        struct run_list *matched) {
    struct tag_peer *peer = &tags->peers[receiver];
    struct ranks ranks = only_rank(receiver);
    if (!wait_for(tags->watchdog, &TAILQ_FIRST(&peer->sends)->wait,
                  (struct condition){&pair->cts_sent, 0, &ranks, peer->cts_received + 1}))
        return;
    peer->cts_received++;
    struct run key = {.op.plan.peer = receiver, .rts = pair->cts_rts};
    struct message **found = tfind(&key, &tags->announced, compare_sends);
    if (!found) {
        fail_unreadable(tags, receiver);
        return;
    }
    struct message *send = *found;
    tdelete(&key, &tags->announced, compare_sends);
    TAILQ_REMOVE(&peer->sends, send, unmatched);
    if (TAILQ_EMPTY(&peer->sends))
        remove_rank(&tags->receivers, receiver);
    run_list_add(matched, &send->run);
}

/* ---- Receives ---- */

struct rts {
    STAILQ_ENTRY(rts) next;
    uint32_t number;
};

/* What is unmatched for one sender, or FERRY_ANY_RANK, and one tag: receives or RTS, never both. */
struct tag_queue {
    int sender, tag;
    struct run_list receives;
    STAILQ_HEAD(, rts) arrived;
};

static int compare_queues(const void *left, const void *right) {
    const struct tag_queue *a = left, *b = right;
    int by_sender = compare_numbers(a->sender, b->sender);
    return by_sender ? by_sender : compare_numbers(a->tag, b->tag);
}

static struct tag_queue *find_queue(struct tags *tags, int sender, int tag) {
    struct tag_queue **found =
        tfind(&(struct tag_queue){.sender = sender, .tag = tag}, &tags->queues, compare_queues);
    return found ? *found : NULL;
}

/* Returns NULL, and fails the communicator, if there is no memory. */
static struct tag_queue *find_or_add_queue(struct tags *tags, int sender, int tag) {
    struct tag_queue *queue = find_queue(tags, sender, tag);
    if (queue)
        return queue;
    queue = malloc(sizeof *queue);
    if (queue)
        *queue =
            (struct tag_queue){sender, tag, .arrived = STAILQ_HEAD_INITIALIZER(queue->arrived)};
    if (queue && tsearch(queue, &tags->queues, compare_queues))
        return queue;
    fail_out_of_memory(tags);
    free(queue);
    return NULL;
}

static void remove_if_empty(struct tags *tags, struct tag_queue *queue) {
    if (queue->receives.first || !STAILQ_EMPTY(&queue->arrived))
        return;
    tdelete(queue, &tags->queues, compare_queues);
    free(queue);
}

static struct message *first_receive(const struct tag_queue *queue) {
    return queue ? (struct message *)queue->receives.first : NULL;
}

static struct message *take_receive(struct tags *tags, struct tag_queue *queue) {
    struct message *receive = (struct message *)run_list_take(&queue->receives);
    remove_if_empty(tags, queue);
    TAILQ_REMOVE(&tags->receives, receive, unmatched);
    if (TAILQ_EMPTY(&tags->receives))
        tags->senders = (struct ranks){0};
    return receive;
}

static void match(struct message *receive, int sender, uint32_t rts, struct run_list *matched) {
    receive->run.op.plan.peer = sender;
    receive->run.rts = rts;
    run_list_add(matched, &receive->run);
}

static struct ranks senders_for(const struct tags *tags, const struct message *receive) {
    int peer = receive->run.op.plan.peer;
    return peer == FERRY_ANY_RANK ? tags->context->arena->topology.everyone : only_rank(peer);
}

void tags_add_receive(struct tags *tags, struct message *receive, struct run_list *matched) {
    const struct plan *plan = &receive->run.op.plan;
    struct ranks senders = senders_for(tags, receive);
    FOR_EACH_RANK (sender, senders) {
        struct tag_queue *queue = find_queue(tags, sender, plan->tag);
        struct rts *rts = queue ? STAILQ_FIRST(&queue->arrived) : NULL;
        if (!rts)
            continue;
        match(receive, sender, rts->number, matched);
        STAILQ_REMOVE_HEAD(&queue->arrived, next);
        free(rts);
        remove_if_empty(tags, queue);
        return;
    }
    struct tag_queue *queue = find_or_add_queue(tags, plan->peer, plan->tag);
    if (!queue)
        return;
    receive->posting_order = tags->receives_posted++;
    run_list_add(&queue->receives, &receive->run);
    if (TAILQ_EMPTY(&tags->receives))
        TAILQ_INIT(&tags->receives);
    TAILQ_INSERT_TAIL(&tags->receives, receive, unmatched);
    tags->senders = ranks_or(tags->senders, senders);
}

/* The earliest receive that fits takes the message, whether it names the sender or not. */
static void take_rts(struct tags *tags, int sender, int tag, uint32_t number,
                     struct run_list *matched) {
    struct tag_queue *queue = find_queue(tags, sender, tag);
    struct tag_queue *from_any = find_queue(tags, FERRY_ANY_RANK, tag);
    if (from_any && (!first_receive(queue) ||
                     first_receive(from_any)->posting_order < first_receive(queue)->posting_order))
        queue = from_any;
    if (first_receive(queue)) {
        match(take_receive(tags, queue), sender, number, matched);
        return;
    }
    queue = find_or_add_queue(tags, sender, tag);
    struct rts *rts = queue ? malloc(sizeof *rts) : NULL;
    if (!rts) {
        fail_out_of_memory(tags);
        return;
    }
    rts->number = number;
    STAILQ_INSERT_TAIL(&queue->arrived, rts, next);
}

static void receive_rts(struct tags *tags, int sender, struct run_list *matched) {
    struct arena *arena = tags->context->arena;
    struct tag_peer *peer = &tags->peers[sender];
    struct pair *pair = arena_pair(arena, sender, arena->rank, CHANNEL_TAGGED);
    uint32_t sent = atomic_load(&pair->rts_sent);
    if (sent == peer->rts_received)
        return;
    if (sent - peer->rts_received > RTS_COUNT) {
        fail_unreadable(tags, sender);
        return;
    }
    for (; peer->rts_received != sent; peer->rts_received++)
        take_rts(tags, sender, pair->rts_tags[peer->rts_received % RTS_COUNT], peer->rts_received,
                 matched);
    notify_peer(tags->context, sender, NULL, 0, &pair->rts_received, sent);
    tags->watchdog->poll.moved = true;
}

void tags_cancel_receives(struct tags *tags, struct run_list *done) {
    for (struct message *oldest; (oldest = TAILQ_FIRST(&tags->receives));) {
        const struct plan *plan = &oldest->run.op.plan;
        take_receive(tags, find_queue(tags, plan->peer, plan->tag))->run.is_cancelled = true;
        run_list_add(done, &oldest->run);
    }
}

/* ---- Both ---- */

void tags_advance(struct tags *tags, struct run_list *matched) {
    const struct arena *arena = tags->context->arena;
    FOR_EACH_RANK (receiver, tags->receivers) {
        struct pair *pair = arena_pair(arena, arena->rank, receiver, CHANNEL_TAGGED);
        send_rts(tags, receiver, pair);
        receive_cts(tags, receiver, pair, matched);
    }
    FOR_EACH_RANK (sender, tags->senders)
        receive_rts(tags, sender, matched);
    tags->watchdog->poll.wake_on |= rank_bits(tags->senders);
    if (!tags->watchdog->is_tick)
        return;
    struct message *receive;
    TAILQ_FOREACH (receive, &tags->receives, unmatched)
        wait_for_any(tags->watchdog, &receive->wait, senders_for(tags, receive));
}

static void free_queue(void *key) {
    struct tag_queue *queue = key;
    for (struct rts *rts; (rts = STAILQ_FIRST(&queue->arrived)); free(rts))
        STAILQ_REMOVE_HEAD(&queue->arrived, next);
    free(queue);
}

static void leave_send(void *key) {
    (void)key;
}

void tags_free(struct tags *tags) {
    tdestroy(tags->announced, leave_send);
    tdestroy(tags->queues, free_queue);
    free(tags->peers);
}

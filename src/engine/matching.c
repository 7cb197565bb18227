#include "engine/endpoint.h"

#include <stdlib.h>

/* ---- Tagged sends ---- */

static void make_offers(struct endpoint *endpoint, struct peer *peer, struct pair *pair) {
    for (struct task *task = peer->ungranted.first; task; task = task->next) {
        struct transfer *send = (struct transfer *)task;
        if (send->has_offer)
            continue;
        /* Only the receiver's `noted` can make room, and the wait for a grant covers that too. */
        if (!counter_reached(atomic_load(&pair->noted), peer->offers_made + 1 - OFFER_COUNT))
            return;
        send->has_offer = true;
        send->offer = peer->offers_made++;
        int32_t *tag = &pair->offer_tags[send->offer % OFFER_COUNT];
        *tag = send->tag;
        pair_signal(endpoint, send->peer, tag, sizeof *tag, &pair->offered, peer->offers_made);
        endpoint->watch.pass.moved = true;
    }
}

static void follow_grant(struct endpoint *endpoint, struct peer *peer, struct pair *pair) {
    struct transfer *oldest = (struct transfer *)peer->ungranted.first;
    if (!wait_for(&endpoint->watch, &oldest->wait,
                  condition_at(&pair->granted, oldest->peer, peer->grants_seen + 1)))
        return;
    peer->grants_seen++;
    struct task_list sends = task_list_take_all(&peer->ungranted);
    for (struct transfer *send; (send = (struct transfer *)task_list_take(&sends));) {
        bool granted = send->has_offer && send->offer == pair->granted_offer;
        task_list_add(granted ? &peer->out[CHANNEL_TAGGED].transfers : &peer->ungranted,
                      &send->task);
    }
    endpoint->watch.pass.moved = true;
}

/* ---- Receives ---- */

static void note_offers(struct endpoint *endpoint, int sender) {
    struct arena *arena = &endpoint->arena;
    struct peer *peer = &endpoint->transfers.peers[sender];
    struct pair *pair = arena_pair(arena, sender, arena->rank, CHANNEL_TAGGED);
    struct offer **link = &peer->offers;
    uint32_t offered = atomic_load(&pair->offered);
    if (offered - peer->offers_noted > OFFER_COUNT) {
        arena_fail_here(arena, fail(FERRY_CORRUPTED, "rank %d's tagged messages are unreadable",
                                    global_rank(arena->rank_map, sender)));
        return;
    }
    while (peer->offers_noted != offered) {
        while (*link)
            link = &(*link)->next;
        *link = malloc(sizeof **link);
        if (!*link) {
            arena_fail_here(arena, fail_system("cannot note a tagged message"));
            return;
        }
        uint32_t number = peer->offers_noted++;
        **link = (struct offer){NULL, number, pair->offer_tags[number % OFFER_COUNT]};
        pair_signal(endpoint, sender, NULL, 0, &pair->noted, peer->offers_noted);
        endpoint->watch.pass.moved = true;
    }
}

static bool claim_offer(struct peer *peer, struct transfer *receive) {
    for (struct offer **link = &peer->offers, *offer; (offer = *link); link = &offer->next)
        if (offer->tag == receive->tag) {
            receive->has_offer = true;
            receive->offer = offer->number;
            *link = offer->next;
            free(offer);
            return true;
        }
    return false;
}

/* While a channel has receives, its next message is theirs. */
static bool has_spare_message(struct endpoint *endpoint, int sender) {
    const struct pair_end *end = &endpoint->transfers.peers[sender].in[CHANNEL_PLAIN];
    struct pair *pair = arena_pair(&endpoint->arena, sender, endpoint->arena.rank, CHANNEL_PLAIN);
    return !end->transfers.first && counter_reached(atomic_load(&pair->sent), end->chunks + 1);
}

static struct ranks senders_for(const struct endpoint *endpoint, const struct transfer *receive) {
    return receive->peer == FERRY_ANY_RANK ? endpoint->arena.topology.everyone
                                           : only_rank(receive->peer);
}

/* What arrives is sampled once a pass, so that a later receive cannot get ahead of an earlier. */
struct arrivals {
    struct ranks offers_sampled;
    bool plain_is_held; /* by an earlier receive from any rank, which has the first choice */
};

/* Gives the rank whose channel the receive can enter, or FERRY_ANY_RANK. */
static int find_sender(struct endpoint *endpoint, struct transfer *receive,
                       struct arrivals *arrivals) {
    if (!receive->tag && receive->peer != FERRY_ANY_RANK)
        return receive->peer;
    struct ranks senders = senders_for(endpoint, receive);
    FOR_EACH_RANK (sender, senders) {
        if (receive->tag && !has_rank(&arrivals->offers_sampled, sender)) {
            note_offers(endpoint, sender);
            add_rank(&arrivals->offers_sampled, sender);
        }
        if (receive->tag ? claim_offer(&endpoint->transfers.peers[sender], receive)
                         : has_spare_message(endpoint, sender))
            return sender;
    }
    arrivals->plain_is_held |= !receive->tag;
    return FERRY_ANY_RANK;
}

/* Whether a plain receive has to let earlier ones move first, whose deadlines then cover it. */
static bool waits_for_earlier(const struct endpoint *endpoint, const struct transfer *receive) {
    for (int sender = 0; sender < endpoint->arena.size && !receive->tag; sender++)
        if (endpoint->transfers.peers[sender].in[CHANNEL_PLAIN].transfers.first)
            return true;
    return false;
}

/* Gives whether the receive has left the list of unmatched ones. */
static bool match(struct endpoint *endpoint, struct transfer *receive, struct arrivals *arrivals) {
    if (!receive->tag && arrivals->plain_is_held)
        return false;
    int sender = receive->has_offer ? receive->peer : find_sender(endpoint, receive, arrivals);
    if (sender != FERRY_ANY_RANK) {
        receive->peer = sender;
        receive->task.record.peer = (int16_t)sender;
        receive->wait.since = 0;
        /* Tagged receives enter their channel out of order, so this one could block that one. */
        if (receive->tag && transfer_follows_overlap(receive))
            return false;
        task_list_add(&endpoint->transfers.peers[sender].in[pair_kind_of(receive)].transfers,
                      &receive->task);
        endpoint->watch.pass.moved = true;
        return true;
    }
    if (waits_for_earlier(endpoint, receive)) {
        endpoint->watch.pass.wake_on |= rank_bits(senders_for(endpoint, receive));
    } else if (transfers_give_up_receives(endpoint)) {
        transfer_finish(receive, FERRY_ABORTED);
        return true;
    } else {
        wait_for_any(&endpoint->watch, &receive->wait, senders_for(endpoint, receive));
    }
    return false;
}

static void match_receives(struct endpoint *endpoint) {
    struct arrivals arrivals = {0};
    struct task_list receives = task_list_take_all(&endpoint->transfers.unmatched);
    for (struct task *task; (task = task_list_take(&receives));)
        if (!match(endpoint, (struct transfer *)task, &arrivals))
            task_list_add(&endpoint->transfers.unmatched, task);
}

void matching_advance(struct endpoint *endpoint) {
    const struct arena *arena = &endpoint->arena;
    for (int receiver = 0; receiver < arena->size; receiver++) {
        struct peer *peer = &endpoint->transfers.peers[receiver];
        if (!peer->ungranted.first)
            continue;
        struct pair *pair = arena_pair(arena, arena->rank, receiver, CHANNEL_TAGGED);
        make_offers(endpoint, peer, pair);
        follow_grant(endpoint, peer, pair);
    }
    match_receives(endpoint);
}

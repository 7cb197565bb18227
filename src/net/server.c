/* The network's thread: the only one that calls libfabric once the communicator has started. It
 * works also while its rank computes, since the host's other ranks depend on what it receives. */
#include "base/cores.h"
#include "base/thread.h"
#include "net/socket.h"
#include "net/state.h"

#include <poll.h>
#include <stdio.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>

#define ROUND_INTERVAL (100 * MILLISECOND)
/* How often lifelines are read while data keeps the thread busy. */
#define LISTEN_INTERVAL MILLISECOND
#define SPIN (200 * MICROSECOND)
/* What a rank sent before it ended, or the failure that made it end, may come by other ways. */
#define GRACE_AFTER_END (300 * MILLISECOND)
/* For the lifeline to give a better reason. */
#define GRACE_AFTER_BREAK SECOND

struct server {
    struct net *net;
    int64_t next_round, next_listen;
    uint32_t announcing;
};

static bool move_data(struct net *net) {
    struct fabric_event completions[COMPLETIONS_AT_ONCE];
    int count = fabric_completions(&net->fabric, completions);
    if (count < 0)
        arena_fail_here(net->arena, FERRY_SYSTEM_ERROR);
    for (int i = 0; i < count; i++)
        if (completions[i].owner)
            link_complete(&completions[i]);
    bool moved = count > 0;
    FOR_EACH_REMOTE (remote, net)
        moved |= link_pump(&remote->link);
    return moved;
}

static void announce(struct server *server) {
    struct net *net = server->net;
    if (server->announcing == atomic_load(&net->announced)) {
        uint32_t state = atomic_load(&net->state);
        if (state == server->announcing)
            return;
        server->announcing = state;
        FOR_EACH_REMOTE (remote, net)
            link_ask_for_echo(&remote->link);
    }
    FOR_EACH_REMOTE (remote, net)
        if (link_awaits_echo(&remote->link)) {
            atomic_store(&net->late_rank, remote->link.peer);
            return;
        }
    FOR_EACH_REMOTE (remote, net)
        lifeline_send(&remote->lifeline,
                      &(struct news){NEWS_STATE, .value = (int32_t)server->announcing});
    atomic_store(&net->announced, server->announcing);
}

/* ---- Lifelines ---- */

void server_tell_failure(void *context, ferry_result result, const char *message) {
    struct net *net = context;
    struct news news = {NEWS_FAILURE, .value = result};
    snprintf(news.message, sizeof news.message, "%s", message);
    FOR_EACH_REMOTE (remote, net)
        lifeline_send(&remote->lifeline, &news);
    atomic_store(&net->has_told_failure, true);
}

void server_pass_failure_on(struct net *net) {
    if (atomic_load(&net->has_told_failure) || !arena_has_failed(net->arena))
        return;
    ferry_result result = arena_failure(net->arena);
    server_tell_failure(net, result, ferry_last_error());
}

static void hear(struct net *net, struct remote *remote) {
    struct arena *arena = net->arena;
    int peer = remote->link.peer;
    for (const struct news *news; (news = lifeline_receive(&remote->lifeline));)
        if (!news_take_in(news, arena, peer))
            arena_fail_here(arena, fail(FERRY_CORRUPTED, "rank %d's news of itself is unreadable",
                                        global_rank(arena->rank_map, peer)));
    if (remote->lifeline.ending == CONNECTION_CLOSED || arena_rank_state(arena, peer) == RANK_LEFT)
        link_abandon(&remote->link);
}

static void listen_for(struct net *net, int milliseconds) {
    struct epoll_event events[16];
    int count = epoll_wait(net->poller, events, COUNT_OF(events), milliseconds);
    atomic_store(&net->is_asleep, false);
    for (int i = 0; i < count; i++)
        if (events[i].data.ptr == net)
            eventfd_read(net->alarm, &(eventfd_t){0});
        else if (events[i].data.ptr)
            hear(net, events[i].data.ptr);
}

static void fail_broken(struct arena *arena, int peer, const char *reason) {
    struct text text = {0};
    text_add_process(&text, arena, peer);
    arena_fail_here(arena,
                    fail(FERRY_PEER_LOST, "the connection to %s broke: %s", text.string, reason));
}

/* A call that waits for the peer names itself in its error, so it gets the first chance. Without
 * one, a cut must still fail the communicator, as nobody knows what has arrived. */
static void judge(struct arena *arena, struct remote *remote, int64_t now) {
    struct link *link = &remote->link;
    enum connection_state ending = remote->lifeline.ending;
    bool is_past_grace = ending && now - remote->lifeline.ended_at > GRACE_AFTER_END;
    if (ending == CONNECTION_LOST || is_past_grace)
        atomic_store(&arena->remote_ranks[link->peer].connection, ending);
    if (ending == CONNECTION_LOST && arena_rank_state(arena, link->peer) >= RANK_EXITING)
        link_abandon(link);
    if (atomic_load(&link->is_abandoned))
        return;
    if (is_past_grace)
        fail_broken(arena, link->peer, "it was cut off, and its host does not answer");
    else if (link->broke_at && now - link->broke_at > GRACE_AFTER_BREAK)
        fail_broken(arena, link->peer, link->breakage);
}

static bool is_relay_either_way(const struct arena *arena, int peer) {
    const struct topology *topology = &arena->topology;
    return topology_relay(topology, topology->host, peer) == arena->rank ||
           topology_relay(topology, topology->host_of[peer], arena->rank) == peer;
}

static void make_round(struct net *net, int64_t now) {
    struct news news;
    news_of_flight_record(&news, net->arena);
    server_pass_failure_on(net);
    for (struct fabric_event event; fabric_next_event(&net->fabric, &event);)
        if (event.failure)
            link_break(event.owner, event.failure);
    FOR_EACH_REMOTE (remote, net) {
        judge(net->arena, remote, now);
        if (remote->lifeline.owes_flight_record &&
            is_relay_either_way(net->arena, remote->link.peer)) {
            remote->lifeline.owes_flight_record = false;
            lifeline_send(&remote->lifeline, &news);
        }
    }
}

/* ---- The loop ---- */

void server_wake(struct net *net) {
    if (atomic_load(&net->is_asleep) && atomic_exchange(&net->is_asleep, false))
        eventfd_write(net->alarm, 1);
}

static bool serve_once(struct server *server) {
    announce(server);
    return move_data(server->net);
}

/* Looks once more after saying that it sleeps, so that no wake is lost. */
static void sleep_until_needed(struct server *server, int64_t now) {
    struct net *net = server->net;
    atomic_store(&net->is_asleep, true);
    if (serve_once(server) || atomic_load(&net->phase) != NET_SERVING ||
        !fabric_may_sleep(&net->fabric)) {
        atomic_store(&net->is_asleep, false);
        return;
    }
    int64_t nap = server->next_round - now;
    FOR_EACH_REMOTE (remote, net)
        nap = remote->link.is_stalled ? 0 : nap;
    listen_for(net, (int)(nap / MILLISECOND) + 1);
}

static void *serve(void *context) {
    struct net *net = context;
    struct server server = {.net = net};
    while (atomic_store(&net->is_asleep, true), atomic_load(&net->phase) == NET_STARTING)
        socket_wait(&(struct pollfd){.fd = net->alarm, .events = POLLIN}, 1, ETERNITY);
    atomic_store(&net->is_asleep, false);
    for (int64_t last_moved = 0; atomic_load(&net->phase) == NET_SERVING;) {
        bool moved = serve_once(&server);
        int64_t now = clock_now();
        if (now >= server.next_listen) {
            listen_for(net, 0);
            server.next_listen = now + LISTEN_INTERVAL;
        }
        if (now >= server.next_round) {
            make_round(net, now);
            server.next_round = now + ROUND_INTERVAL;
        }
        if (moved)
            last_moved = now;
        else if (now - last_moved >= (cores_per_rank() >= 2 ? SPIN : 0))
            sleep_until_needed(&server, now);
    }
    return NULL;
}

static bool poll_also(struct net *net, int fd, void *owner) {
    return epoll_ctl(net->poller, EPOLL_CTL_ADD, fd, &(struct epoll_event){EPOLLIN, {owner}}) == 0;
}

ferry_result server_start(struct net *net) {
    net->poller = epoll_create1(EPOLL_CLOEXEC);
    net->alarm = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    bool is_ready = net->poller >= 0 && net->alarm >= 0 && poll_also(net, net->alarm, net) &&
                    poll_also(net, net->fabric.wait_fd, NULL);
    FOR_EACH_REMOTE (remote, net)
        is_ready = is_ready && poll_also(net, remote->lifeline.socket, remote);
    if (!is_ready)
        return fail_system("cannot wait for other hosts");
    TRY(thread_start_joinable("ferry-net", serve, net, &net->thread));
    net->has_thread = true;
    return FERRY_OK;
}

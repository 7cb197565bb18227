/* The network thread is the only one that calls libfabric once the communicator has started. It
 * works also while its rank computes, since the host's other ranks depend on what it receives. */
#include "base/cores.h"
#include "base/thread.h"
#include "net/socket.h"
#include "net/state.h"

#include <poll.h>
#include <stdio.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>

#define CHECK_INTERVAL (100 * MILLISECOND)
/* How often the control channels are read while data keeps the thread busy. */
#define CONTROL_POLL_INTERVAL MILLISECOND
#define SPIN (200 * MICROSECOND)
/* How long to wait before reporting that a control channel has ended. The peer's last data, or the
 * failure that made it end, may still arrive on another connection. */
#define GRACE_AFTER_END (300 * MILLISECOND)
/* How long to wait before reporting a broken data connection. The control channel may give a better
 * reason meanwhile. */
#define GRACE_AFTER_BREAK SECOND

struct loop {
    struct net *net;
    int64_t next_check, next_control_poll;
    uint32_t announcing;
};

static bool move_data(struct net *net) {
    struct fabric_event completions[COMPLETIONS_AT_ONCE];
    int count = fabric_completions(&net->fabric, completions);
    if (count < 0)
        arena_fail_here(net->arena, FERRY_SYSTEM_ERROR);
    for (int i = 0; i < count; i++)
        if (completions[i].owner)
            data_conn_complete(&completions[i]);
    bool moved = count > 0;
    FOR_EACH_REMOTE (remote, net)
        moved |= data_conn_progress(&remote->data);
    return moved;
}

/* Sends a new state to the peers, but only after flushing the data connections. Otherwise a
 * departure could overtake the rank's last data. */
static void announce(struct loop *loop) {
    struct net *net = loop->net;
    if (loop->announcing == atomic_load(&net->announced)) {
        uint32_t state = atomic_load(&net->state);
        if (state == loop->announcing)
            return;
        loop->announcing = state;
        FOR_EACH_REMOTE (remote, net)
            data_conn_start_flush(&remote->data);
    }
    FOR_EACH_REMOTE (remote, net)
        if (data_conn_is_flushing(&remote->data)) {
            atomic_store(&net->late_rank, remote->data.peer);
            return;
        }
    FOR_EACH_REMOTE (remote, net)
        control_send(&remote->control,
                     &(struct control_message){CONTROL_STATE, .value = (int32_t)loop->announcing});
    atomic_store(&net->announced, loop->announcing);
}

/* ---- Control channels ---- */

void net_send_failure(void *context, ferry_result result, const char *text) {
    struct net *net = context;
    struct control_message message = {CONTROL_FAILURE, .value = result};
    snprintf(message.failure, sizeof message.failure, "%s", text);
    FOR_EACH_REMOTE (remote, net)
        control_send(&remote->control, &message);
    atomic_store(&net->has_sent_failure, true);
}

void net_forward_failure(struct net *net) {
    if (atomic_load(&net->has_sent_failure) || !arena_has_failed(net->arena))
        return;
    ferry_result result = arena_failure(net->arena);
    net_send_failure(net, result, ferry_last_error());
}

static void receive_control_messages(struct net *net, struct remote *remote) {
    struct arena *arena = net->arena;
    int peer = remote->data.peer;
    for (const struct control_message *message; (message = control_receive(&remote->control));)
        if (!control_apply(message, arena, peer))
            arena_fail_here(arena,
                            fail(FERRY_CORRUPTED, "a control message from rank %d is unreadable",
                                 global_rank(arena->rank_map, peer)));
    if (remote->control.state == CONNECTION_CLOSED || arena_rank_state(arena, peer) == RANK_LEFT)
        data_conn_abandon(&remote->data);
}

static void poll_events(struct net *net, int milliseconds) {
    struct epoll_event events[16];
    int count = epoll_wait(net->epoll_fd, events, COUNT_OF(events), milliseconds);
    atomic_store(&net->is_asleep, false);
    for (int i = 0; i < count; i++)
        if (events[i].data.ptr == net)
            eventfd_read(net->wake_fd, &(eventfd_t){0});
        else if (events[i].data.ptr)
            receive_control_messages(net, events[i].data.ptr);
}

static void fail_broken(struct arena *arena, int peer, const char *reason) {
    struct text text = {0};
    text_add_process(&text, arena, peer);
    arena_fail_here(arena,
                    fail(FERRY_PEER_LOST, "the connection to %s broke: %s", text.string, reason));
}

/* Reports a peer whose connections have ended. A call that waits for the peer gets the first chance
 * to fail, as its error names the call. If none waits, a lost connection still fails the
 * communicator, as nobody knows what has arrived. */
static void check_peer(struct arena *arena, struct remote *remote, int64_t now) {
    struct data_conn *conn = &remote->data;
    enum connection_state control_state = remote->control.state;
    bool is_past_grace = control_state && now - remote->control.ended_at > GRACE_AFTER_END;
    if (control_state == CONNECTION_LOST || is_past_grace)
        atomic_store(&arena->remote_ranks[conn->peer].connection, control_state);
    if (control_state == CONNECTION_LOST && arena_rank_state(arena, conn->peer) >= RANK_EXITING)
        data_conn_abandon(conn);
    if (atomic_load(&conn->is_abandoned))
        return;
    if (is_past_grace)
        fail_broken(arena, conn->peer, "it was cut off, and its host does not answer");
    else if (conn->broke_at && now - conn->broke_at > GRACE_AFTER_BREAK)
        fail_broken(arena, conn->peer, conn->break_reason);
}

static bool is_relay_either_way(const struct arena *arena, int peer) {
    const struct topology *topology = &arena->topology;
    return topology_relay(topology, topology->host, peer) == arena->rank ||
           topology_relay(topology, topology->host_of[peer], arena->rank) == peer;
}

/* Does the periodic work: forwards a failure, looks for lost peers, and sends flight records. */
static void check_peers(struct net *net, int64_t now) {
    struct control_message message;
    control_pack_flight_record(&message, net->arena);
    net_forward_failure(net);
    for (struct fabric_event event; fabric_next_event(&net->fabric, &event);)
        if (event.failure)
            data_conn_break(event.owner, event.failure);
    FOR_EACH_REMOTE (remote, net) {
        check_peer(net->arena, remote, now);
        if (remote->control.owes_flight_record &&
            is_relay_either_way(net->arena, remote->data.peer)) {
            remote->control.owes_flight_record = false;
            control_send(&remote->control, &message);
        }
    }
}

/* ---- The loop ---- */

void net_thread_wake(struct net *net) {
    if (atomic_load(&net->is_asleep) && atomic_exchange(&net->is_asleep, false))
        eventfd_write(net->wake_fd, 1);
}

static bool progress(struct loop *loop) {
    announce(loop);
    return move_data(loop->net);
}

/* Sets is_asleep first and then checks for work once more, so that no wake-up is lost. */
static void sleep_until_needed(struct loop *loop, int64_t now) {
    struct net *net = loop->net;
    atomic_store(&net->is_asleep, true);
    if (progress(loop) || atomic_load(&net->phase) != NET_RUNNING ||
        !fabric_may_sleep(&net->fabric)) {
        atomic_store(&net->is_asleep, false);
        return;
    }
    int64_t timeout = loop->next_check - now;
    FOR_EACH_REMOTE (remote, net)
        timeout = remote->data.is_stalled ? 0 : timeout;
    poll_events(net, (int)(timeout / MILLISECOND) + 1);
}

static void *run(void *context) {
    struct net *net = context;
    struct loop loop = {.net = net};
    while (atomic_store(&net->is_asleep, true), atomic_load(&net->phase) == NET_STARTING)
        socket_wait(&(struct pollfd){.fd = net->wake_fd, .events = POLLIN}, 1, ETERNITY);
    atomic_store(&net->is_asleep, false);
    for (int64_t last_moved = 0; atomic_load(&net->phase) == NET_RUNNING;) {
        bool moved = progress(&loop);
        int64_t now = clock_now();
        if (now >= loop.next_control_poll) {
            poll_events(net, 0);
            loop.next_control_poll = now + CONTROL_POLL_INTERVAL;
        }
        if (now >= loop.next_check) {
            check_peers(net, now);
            loop.next_check = now + CHECK_INTERVAL;
        }
        if (moved)
            last_moved = now;
        else if (now - last_moved >= (cores_per_rank() >= 2 ? SPIN : 0))
            sleep_until_needed(&loop, now);
    }
    return NULL;
}

static bool add_to_epoll(struct net *net, int fd, void *owner) {
    return epoll_ctl(net->epoll_fd, EPOLL_CTL_ADD, fd, &(struct epoll_event){EPOLLIN, {owner}}) ==
           0;
}

ferry_result net_thread_start(struct net *net) {
    net->epoll_fd = epoll_create1(EPOLL_CLOEXEC);
    net->wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    bool is_ready = net->epoll_fd >= 0 && net->wake_fd >= 0 &&
                    add_to_epoll(net, net->wake_fd, net) &&
                    add_to_epoll(net, net->fabric.wait_fd, NULL);
    FOR_EACH_REMOTE (remote, net)
        is_ready = is_ready && add_to_epoll(net, remote->control.socket, remote);
    if (!is_ready)
        return fail_system("cannot wait for other hosts");
    TRY(thread_start_joinable("ferry-net", run, net, &net->thread));
    net->has_thread = true;
    return FERRY_OK;
}

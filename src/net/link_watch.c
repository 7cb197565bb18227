#include "net/link_watch.h"

#include "net/remote.h"
#include "net/tcp.h"

#include <errno.h>

/* How long to wait before reporting that a peer has ended. Its last data, or the failure that made
 * it end, may still arrive on another connection. */
#define GRACE_AFTER_END (300 * MILLISECOND)
/* How long to wait before reporting a broken data connection. The control channel may give a better
 * reason meanwhile. */
#define GRACE_AFTER_BREAK SECOND
/* The kernels exchange a keepalive every second, so this is several lost ones. */
#define SILENCE (3 * SECOND)
#define LONG_SILENCE (10 * SECOND)
/* So many fit the buffers of a peer that is stopped. */
enum { RECORDS_PER_HEARTBEAT = 16 };

/* ---- Ends and breaks ---- */

static void fail_broken(struct remote *remote, const char *reason) {
    struct text text = {0};
    text_add_process(&text, remote->net->arena, remote->peer);
    remotes_fail(remote->net,
                 fail(FERRY_PEER_LOST, "the connection to %s broke: %s", text.string, reason));
}

/* A call that waits for a peer that has ended gets the first chance to fail, as its error names the
 * call. If none waits, a lost connection still fails the communicator, as nobody knows what has
 * arrived. */
static void check_remote(struct remote *remote, int64_t now) {
    struct arena *arena = remote->net->arena;
    const struct link *link = remote->link;
    if (link->data.is_corrupted || link->control.error == EBADMSG) {
        remotes_fail(remote->net,
                     fail(FERRY_CORRUPTED,
                          "what rank %d sent over the network is unreadable: some of it was "
                          "changed, repeated or lost on its way",
                          global_rank(arena->rank_map, remote->peer)));
        return;
    }
    if (link->control.state)
        remote_end(remote, link->control.state);
    enum connection_state state = remote->connection;
    bool is_past_grace = state && now - remote->ended_at > GRACE_AFTER_END;
    if (state == CONNECTION_LOST || is_past_grace)
        atomic_store(&arena->remote_ranks[remote->peer].connection, state);
    if (state == CONNECTION_CLOSED ||
        (state && arena_rank_state(arena, remote->peer) >= RANK_EXITING))
        remote_abandon(remote);
    if (atomic_load(&remote->is_abandoned))
        return;
    if (is_past_grace)
        fail_broken(remote, "it was cut off, and its host does not answer");
    else if (link->data.broke_at && now - link->data.broke_at > GRACE_AFTER_BREAK)
        fail_broken(remote, link->data.break_reason);
}

/* ---- Outages ---- */

/* Of all the links between two hosts, that of their first ranks speaks. */
static void tell_of_silence(const struct remote *remote) {
    const struct arena *arena = remote->net->arena;
    if (arena->topology.local_rank_of[arena->rank] || arena->topology.local_rank_of[remote->peer])
        return;
    struct text text = {0};
    text_add_process(&text, arena, remote->peer);
    log_line("warning: for 10 s rank %d has heard nothing from the host of %s; calls wait for it "
             "until their timeout",
             arena_global_rank(arena), text.string);
}

/* ---- Flight records ---- */

static bool is_relay_of_this_rank(const struct remote *remote) {
    const struct topology *topology = &remote->net->arena->topology;
    return topology_relay(topology, topology->host_of[remote->peer], remote->net->rank) ==
           remote->peer;
}

static bool needs_heartbeats(const struct remote *remote) {
    const struct topology *topology = &remote->net->arena->topology;
    return is_relay_of_this_rank(remote) ||
           topology_relay(topology, topology->host, remote->peer) == remote->net->rank;
}

/* A record is read while it is written, so it goes once more after its last change. */
static bool send_record_if_due(struct remote *remote) {
    if (remote->net->phase != NET_RUNNING || !is_relay_of_this_rank(remote))
        return false;
    uint64_t stamp = control_flight_record_stamp(remote->net->arena);
    if (stamp == remote->record_stamp && !remote->owes_record)
        return false;
    remote->owes_record = stamp != remote->record_stamp;
    remote->record_stamp = stamp;
    struct control_message message;
    control_pack_flight_record(&message, remote->net->arena);
    remote_send_control(remote, &message);
    return true;
}

/* The remotes that have sent go to the back, so that none is always left out. */
static void send_heartbeat(struct link *link) {
    struct remotes sent = TAILQ_HEAD_INITIALIZER(sent);
    int count = 0;
    for (struct remote *remote = TAILQ_FIRST(&link->remotes), *next;
         remote && count < RECORDS_PER_HEARTBEAT; remote = next) {
        next = TAILQ_NEXT(remote, on_link);
        if (!send_record_if_due(remote))
            continue;
        TAILQ_REMOVE(&link->remotes, remote, on_link);
        TAILQ_INSERT_TAIL(&sent, remote, on_link);
        count++;
    }
    TAILQ_CONCAT(&link->remotes, &sent, on_link);
    control_send(&link->control, &(struct control_message){.kind = CONTROL_HEARTBEAT});
    link->owes_heartbeat = false;
}

void link_watch(struct link *link, int64_t now) {
    if (!link->timeout)
        return;
    control_flush(&link->control);
    int64_t silence = link->control.state ? 0 : tcp_silence(link->control.socket);
    const struct remote *of_most_ranks = NULL;
    bool has_relay = false;
    struct remote *remote;
    TAILQ_FOREACH (remote, &link->remotes, on_link) {
        if (remote->net->phase != NET_RUNNING)
            continue;
        struct arena *arena = remote->net->arena;
        remotes_forward_failure(remote->net);
        check_remote(remote, now);
        atomic_store(&arena->remote_ranks[remote->peer].silent_seconds,
                     silence < SILENCE ? 0 : (uint32_t)(silence / SECOND));
        has_relay |= needs_heartbeats(remote);
        if (!of_most_ranks || arena->size > of_most_ranks->net->arena->size)
            of_most_ranks = remote;
    }
    if (silence >= LONG_SILENCE && !link->has_told_of_silence && of_most_ranks)
        tell_of_silence(of_most_ranks);
    link->has_told_of_silence = silence >= LONG_SILENCE;
    if (link->owes_heartbeat && has_relay)
        send_heartbeat(link);
}

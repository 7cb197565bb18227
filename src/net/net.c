#include "net/connect.h"
#include "net/dispatch.h"
#include "net/event_loop.h"
#include "net/net_thread.h"
#include "net/remote.h"

#include <stdlib.h>

/* ---- Start-up ---- */

ferry_result net_best_provider(const union ip *ip, char provider[PROVIDER_BYTES]) {
    net_lock();
    const struct interface *interface = interface_find(ip, NULL);
    if (interface)
        memcpy(provider, interface->provider, PROVIDER_BYTES);
    net_unlock();
    return interface ? FERRY_OK : fabric_best_provider(ip, provider);
}

static ferry_result add_remotes(struct net *net, const struct topology *topology) {
    net->remotes = calloc((size_t)count_ranks(topology->elsewhere), sizeof *net->remotes);
    if (!net->remotes)
        return fail_system("cannot allocate the connections to other hosts");
    FOR_EACH_RANK (rank, topology->elsewhere) {
        struct remote *remote = net->of_rank[rank] = &net->remotes[net->count++];
        remote->net = net;
        remote->peer = rank;
    }
    return FERRY_OK;
}

static ferry_result open_net(struct net *net, const char *provider, struct net_address *address) {
    TRY(interface_retain(&net->ip, provider, &net->interface));
    TRY(net_thread_start());
    TRY(interface_listen(net->interface));
    net->phase = NET_CONNECTING;
    *address = (struct net_address){net->id, net->interface->address};
    return dispatch_add(net);
}

ferry_result net_listen(struct net **made, const struct net_plan *plan,
                        struct net_address *address) {
    struct net *net = *made = calloc(1, sizeof *net);
    if (!net)
        return fail_system("cannot allocate the connections to other hosts");
    net->rank = plan->rank;
    net->ip = plan->ip;
    net->encrypts = plan->encrypts;
    TRY(random_id(&net->id));
    TRY(add_remotes(net, plan->topology));
    net_lock();
    ferry_result result = open_net(net, plan->provider, address);
    net_unlock();
    return result;
}

ferry_result net_connect(struct net *net, struct arena *arena, const struct net_peers *peers) {
    net_lock();
    net->arena = arena;
    FOR_EACH_REMOTE (remote, net) {
        /* An attempt on another provider may have ended that peer's connection. */
        atomic_store(&arena->remote_ranks[remote->peer].connection, CONNECTION_OPEN);
        wire_areas(arena, arena->rank, remote->peer, remote->areas_out);
        wire_areas(arena, remote->peer, arena->rank, remote->areas_in);
    }
    net_unlock();
    return connect_remotes(net, peers);
}

static void tell_hosts(void *net, ferry_result result, const char *text) {
    net_lock();
    remotes_send_failure(net, result, text);
    net_unlock();
}

void net_start(struct net *net) {
    net->arena->tell_hosts = tell_hosts;
    net->arena->tell_context = net;
}

union ip net_ip(const struct net *net) {
    return net->ip;
}

/* ---- For the scheduler ---- */

static void queue_put(struct remote *remote, const void *to, const void *from, size_t bytes) {
    remote_queue(remote, to,
                 (struct work_request){{RECORD_PUT, .value = (uint32_t)bytes},
                                       from,
                                       .sequence = ++remote->net->sequences});
}

void net_put(struct net *net, int peer, const void *to, const void *from, size_t bytes) {
    const struct arena *arena = net->arena;
    struct remote *remote = net->of_rank[peer];
    if (!bytes)
        return;
    queue_put(remote, to, from, bytes);
    for (int area = 0; arena->checksums && area < DATA_AREAS; area++)
        if (region_holds(remote->areas_out[area], to))
            queue_put(remote, arena_checksum(arena, to), arena_checksum(arena, from),
                      divide_up(bytes, CACHE_LINE) * sizeof *arena->checksums);
}

/* Returns true for a counter that only frees buffers. Its signals need no acknowledgement, as a
 * rank's departure follows them. */
static bool is_flow_control(const struct remote *remote, const counter *word) {
    const struct padded_counter *own = arena_own_block(remote->net->arena)->counters;
    return word == &own[COUNTER_DOWN].word || word == &own[COUNTER_CHECKED].word ||
           region_holds(remote->areas_out[AREA_CHANNELS_REVERSE], word);
}

uint64_t net_signal(struct net *net, int peer, const counter *word, uint32_t value) {
    struct remote *remote = net->of_rank[peer];
    remote_queue(remote, word,
                 (struct work_request){{RECORD_SIGNAL, .value = value},
                                       .sequence = ++net->sequences,
                                       .needs_ack = !is_flow_control(remote, word)});
    remote_signal(remote);
    return net->sequences;
}

bool net_is_acked(struct net *net, int peer, uint64_t sequence) {
    return remote_is_acked(net->of_rank[peer], sequence);
}

/* ---- Shutting down ---- */

void net_send_flight_record_now(struct net *net) {
    if (atomic_exchange(&net->has_sent_urgent_record, true))
        return;
    struct control_message message;
    control_pack_flight_record(&message, net->arena);
    net_lock();
    FOR_EACH_REMOTE (remote, net)
        remote_send_control(remote, &message);
    net_unlock();
}

void net_announce(struct net *net, enum rank_state state) {
    if (atomic_exchange(&net->state, state) != state)
        FOR_EACH_REMOTE (remote, net)
            remote_signal(remote);
}

bool net_has_announced(struct net *net) {
    FOR_EACH_REMOTE (remote, net)
        if (!atomic_load(&remote->is_abandoned) &&
            atomic_load(&remote->acked_state) != atomic_load(&net->state))
            return false;
    return true;
}

void net_forward_failure(struct net *net) {
    net_lock();
    remotes_forward_failure(net);
    net_unlock();
}

static void close_net(struct net *net) {
    dispatch_remove(net);
    FOR_EACH_REMOTE (remote, net) {
        remote_send_control(remote, &(struct control_message){.kind = CONTROL_DETACH});
        remote_detach(remote);
    }
    if (net->phase == NET_CONNECTING)
        interface_stop_listening(net->interface);
    net->phase = NET_CLOSED;
    dispatch_close_unused(net->interface);
    interface_release(net->interface);
    net->interface = NULL;
    event_loop_wake(); /* closing may have taken other links' completions */
}

void net_stop(struct net *net) {
    net_lock();
    remotes_take_signals();
    if (net->interface)
        close_net(net);
    net_unlock();
}

void net_free(struct net *net) {
    if (!net)
        return;
    net_stop(net);
    free(net->remotes);
    free(net);
}

void net_forget_after_fork(void) {
    event_loop_forget_after_fork();
    interfaces_forget_after_fork();
    remotes_forget_after_fork();
    dispatch_forget_after_fork();
    net_thread_forget_after_fork();
}

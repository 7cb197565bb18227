#include "base/shared_file.h"
#include "net/socket.h"
#include "net/state.h"
#include "net/tcp.h"

#include <stdlib.h>
#include <sys/mman.h>

static size_t frames_bytes(const struct net *net) {
    return (size_t)net->count * DATA_CONN_FRAME_BYTES;
}

static ferry_result add_remotes(struct net *net, const struct topology *topology) {
    net->remotes = calloc((size_t)count_ranks(topology->elsewhere), sizeof *net->remotes);
    if (!net->remotes)
        return fail_system("cannot allocate the connections to other hosts");
    FOR_EACH_RANK (rank, topology->elsewhere) {
        struct remote *remote = net->of_rank[rank] = &net->remotes[net->count++];
        remote->data.peer = rank;
        remote->data.fabric = &net->fabric;
    }
    /* The frames are shared memory, as pages that a provider pins must not be copied on write after
     * a fork. */
    return shared_memory_create("ferry-frames", "the network's frames", frames_bytes(net),
                                (void **)&net->frames);
}

ferry_result net_listen(struct net **made, const union ip *ip, const char *provider,
                        const struct topology *topology, struct net_address *address) {
    struct net *net = *made = calloc(1, sizeof *net);
    if (!net)
        return fail_system("cannot allocate the connections to other hosts");
    net->ip = address->control = *ip;
    net->listener = net->epoll_fd = net->wake_fd = -1;
    TRY(add_remotes(net, topology));
    TRY(tcp_listen(&address->control, &net->listener));
    return fabric_open(&net->fabric, ip, provider, (size_t)net->count, &address->data);
}

ferry_result net_connect(struct net *net, struct arena *arena, const struct net_peers *peers) {
    const struct fabric_mr *region;
    net->arena = arena;
    TRY(fabric_region(&net->fabric, net->frames, frames_bytes(net), false, &region));
    TRY(net_connect_peers(net, peers));
    socket_close(&net->listener);
    fabric_stop_listening(&net->fabric);
    FOR_EACH_REMOTE (remote, net)
        data_conn_open(&remote->data, arena, region,
                       net->frames + (size_t)(remote - net->remotes) * DATA_CONN_FRAME_BYTES);
    atomic_store(&net->late_rank, net->remotes->data.peer);
    return net_thread_start(net);
}

void net_start(struct net *net) {
    net->arena->tell_hosts = net_send_failure;
    net->arena->tell_context = net;
    atomic_store(&net->phase, NET_RUNNING);
    net_thread_wake(net);
}

union ip net_ip(const struct net *net) {
    return net->ip;
}

static void queue_put(struct net *net, struct data_conn *conn, const void *to, const void *from,
                      size_t bytes) {
    data_conn_queue(conn, to,
                    (struct work_request){{RECORD_PUT, .value = (uint32_t)bytes},
                                          from,
                                          .sequence = ++net->sequences});
}

void net_put(struct net *net, int peer, const void *to, const void *from, size_t bytes) {
    const struct arena *arena = net->arena;
    struct data_conn *conn = &net->of_rank[peer]->data;
    if (!bytes)
        return;
    queue_put(net, conn, to, from, bytes);
    for (int area = 0; arena->checksums && area < DATA_AREAS; area++)
        if (region_holds(conn->areas_out[area], to))
            queue_put(net, conn, arena_checksum(arena, to), arena_checksum(arena, from),
                      divide_up(bytes, CACHE_LINE) * sizeof *arena->checksums);
}

/* Returns true for a counter that only frees buffers. Its signals need no acknowledgement, as no
 * call of the peer's depends on them once this rank's call has finished. */
static bool is_flow_control(const struct net *net, const struct data_conn *conn,
                            const counter *word) {
    const struct padded_counter *own = arena_own_block(net->arena)->counters;
    return word == &own[COUNTER_DOWN].word || word == &own[COUNTER_CHECKED].word ||
           region_holds(conn->areas_out[AREA_CHANNELS_REVERSE], word);
}

uint64_t net_signal(struct net *net, int peer, const counter *word, uint32_t value) {
    struct data_conn *conn = &net->of_rank[peer]->data;
    data_conn_queue(conn, word,
                    (struct work_request){{RECORD_SIGNAL, .value = value},
                                          .sequence = ++net->sequences,
                                          .needs_ack = !is_flow_control(net, conn, word)});
    net_thread_wake(net);
    return net->sequences;
}

bool net_is_acked(struct net *net, int peer, uint64_t sequence) {
    return data_conn_is_acked(&net->of_rank[peer]->data, sequence);
}

void net_send_flight_record_now(struct net *net) {
    if (atomic_exchange(&net->has_sent_urgent_record, true))
        return;
    struct control_message message;
    control_pack_flight_record(&message, net->arena);
    FOR_EACH_REMOTE (remote, net)
        control_send(&remote->control, &message);
}

void net_announce(struct net *net, enum rank_state state) {
    atomic_store(&net->state, state);
    net_thread_wake(net);
}

bool net_has_announced(const struct net *net) {
    return atomic_load(&net->announced) == atomic_load(&net->state);
}

int net_uninformed_rank(struct net *net) {
    if (arena_has_failed(net->arena)) {
        net_forward_failure(net);
        return -1;
    }
    if (!net_has_announced(net))
        return atomic_load(&net->late_rank);
    /* Wait for the peers' kernels too: closing a socket may discard data that needs
     * retransmitting. */
    FOR_EACH_REMOTE (remote, net)
        if (!control_is_flushed(&remote->control))
            return remote->data.peer;
    return -1;
}

void net_stop(struct net *net) {
    atomic_store(&net->phase, NET_ENDING);
    if (net->has_thread) {
        net_thread_wake(net);
        pthread_join(net->thread, NULL);
        net->has_thread = false;
    }
    FOR_EACH_REMOTE (remote, net) {
        control_close(&remote->control);
        fabric_disconnect(&remote->data.endpoint);
    }
    fabric_close(&net->fabric);
    socket_close(&net->listener);
    socket_close(&net->epoll_fd);
    socket_close(&net->wake_fd);
}

void net_free(struct net *net) {
    if (!net)
        return;
    net_stop(net);
    if (net->frames)
        munmap(net->frames, frames_bytes(net));
    free(net->remotes);
    free(net);
}

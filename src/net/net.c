#include "base/shared_file.h"
#include "net/socket.h"
#include "net/state.h"
#include "net/tcp.h"

#include <stdlib.h>
#include <sys/mman.h>

static size_t frames_bytes(const struct net *net) {
    return (size_t)net->count * LINK_FRAME_BYTES;
}

static ferry_result add_remotes(struct net *net, const struct topology *topology) {
    net->remotes = calloc((size_t)count_ranks(topology->elsewhere), sizeof *net->remotes);
    if (!net->remotes)
        return fail_system("cannot allocate the links to other hosts");
    FOR_EACH_RANK (rank, topology->elsewhere) {
        struct remote *remote = net->of_rank[rank] = &net->remotes[net->count++];
        remote->link.peer = rank;
        remote->link.fabric = &net->fabric;
    }
    /* Memory that a provider pins must not be copied on write after a fork. */
    return shared_memory_create("ferry-frames", "the links' frames", frames_bytes(net),
                                (void **)&net->frames);
}

ferry_result net_listen(struct net **made, const union ip *ip, const char *provider,
                        const struct topology *topology, struct net_address *address) {
    struct net *net = *made = calloc(1, sizeof *net);
    if (!net)
        return fail_system("cannot allocate the links to other hosts");
    net->ip = address->control = *ip;
    net->listener = net->poller = net->alarm = -1;
    TRY(add_remotes(net, topology));
    TRY(tcp_listen(&address->control, &net->listener));
    return fabric_open(&net->fabric, ip, provider, (size_t)net->count, &address->data);
}

ferry_result net_connect(struct net *net, struct arena *arena, const struct net_peers *peers) {
    const struct fabric_mr *region;
    net->arena = arena;
    TRY(fabric_region(&net->fabric, net->frames, frames_bytes(net), false, &region));
    TRY(mesh_connect(net, peers));
    socket_close(&net->listener);
    fabric_stop_listening(&net->fabric);
    FOR_EACH_REMOTE (remote, net)
        link_open(&remote->link, arena, region,
                  net->frames + (size_t)(remote - net->remotes) * LINK_FRAME_BYTES);
    atomic_store(&net->late_rank, net->remotes->link.peer);
    return server_start(net);
}

void net_begin(struct net *net) {
    net->arena->tell_hosts = server_tell_failure;
    net->arena->tell_context = net;
    atomic_store(&net->phase, NET_SERVING);
    server_wake(net);
}

union ip net_ip(const struct net *net) {
    return net->ip;
}

static void queue_put(struct net *net, struct link *link, const void *to, const void *from,
                      size_t bytes) {
    link_queue(link, to,
               (struct parcel){
                   {RECORD_PUT, .value = (uint32_t)bytes}, from, .sequence = ++net->sequences});
}

void net_put(struct net *net, int peer, const void *to, const void *from, size_t bytes) {
    const struct arena *arena = net->arena;
    struct link *link = &net->of_rank[peer]->link;
    if (!bytes)
        return;
    queue_put(net, link, to, from, bytes);
    for (int area = 0; arena->checksums && area < DATA_AREAS; area++)
        if (extent_holds(link->areas_out[area], to))
            queue_put(net, link, arena_checksum(arena, to), arena_checksum(arena, from),
                      divide_up(bytes, CACHE_LINE) * sizeof *arena->checksums);
}

/* Flow control has no need of acknowledgements, as no call of the peer's depends on it once this
 * rank's has finished. */
static bool is_flow_control(const struct net *net, const struct link *link, const counter *word) {
    const struct padded_counter *own = arena_own_block(net->arena)->counters;
    return word == &own[COUNTER_DOWN].word || word == &own[COUNTER_CHECKED].word ||
           extent_holds(link->areas_out[AREA_PIPES_BACK], word);
}

uint64_t net_signal(struct net *net, int peer, const counter *word, uint32_t value) {
    struct link *link = &net->of_rank[peer]->link;
    link_queue(link, word,
               (struct parcel){{RECORD_SIGNAL, .value = value},
                               .sequence = ++net->sequences,
                               .needs_ack = !is_flow_control(net, link, word)});
    server_wake(net);
    return net->sequences;
}

bool net_is_acked(struct net *net, int peer, uint64_t sequence) {
    return link_is_acked(&net->of_rank[peer]->link, sequence);
}

void net_hurry_flight_record(struct net *net) {
    if (atomic_exchange(&net->has_hurried_flight_record, true))
        return;
    struct news news;
    news_of_flight_record(&news, net->arena);
    FOR_EACH_REMOTE (remote, net)
        lifeline_send(&remote->lifeline, &news);
}

void net_announce(struct net *net, enum rank_state state) {
    atomic_store(&net->state, state);
    server_wake(net);
}

bool net_has_announced(const struct net *net) {
    return atomic_load(&net->announced) == atomic_load(&net->state);
}

int net_uninformed_rank(struct net *net) {
    if (arena_has_failed(net->arena)) {
        server_pass_failure_on(net);
        return -1;
    }
    if (!net_has_announced(net))
        return atomic_load(&net->late_rank);
    /* Closing a socket may throw away what has to be sent again. */
    FOR_EACH_REMOTE (remote, net)
        if (!lifeline_is_flushed(&remote->lifeline))
            return remote->link.peer;
    return -1;
}

void net_end(struct net *net) {
    atomic_store(&net->phase, NET_ENDING);
    if (net->has_thread) {
        server_wake(net);
        pthread_join(net->thread, NULL);
        net->has_thread = false;
    }
    FOR_EACH_REMOTE (remote, net) {
        lifeline_close(&remote->lifeline);
        fabric_disconnect(&remote->link.endpoint);
    }
    fabric_close(&net->fabric);
    socket_close(&net->listener);
    socket_close(&net->poller);
    socket_close(&net->alarm);
}

void net_free(struct net *net) {
    if (!net)
        return;
    net_end(net);
    if (net->frames)
        munmap(net->frames, frames_bytes(net));
    free(net->remotes);
    free(net);
}

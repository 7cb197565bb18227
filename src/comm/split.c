#include "comm/split.h"

#include "bootstrap/join.h"
#include "comm/leave.h"
#include "net/net.h"
#include "net/tcp.h"

#include <errno.h>

struct split {
    struct rendezvous base;
    struct run *all_gather;
    int unix_listener, tcp_listener;
    struct saved_error listening; /* a failure counts only if this rank turns out to be the root */
    union ip root_ip;             /* none if the root is on this host */
    struct split_entry entries[];
};

static struct split *split_of(const struct bootstrap *bootstrap) {
    return (struct split *)bootstrap->rendezvous;
}

static void close_listeners(struct split *split) {
    socket_close_listener(&split->unix_listener);
    socket_close_listener(&split->tcp_listener);
}

static void close_split(struct rendezvous *rendezvous) {
    struct split *split = (struct split *)rendezvous;
    close_listeners(split);
    if (split->all_gather)
        run_release(split->all_gather);
}

/* ---- The members ---- */

static int rank_in_child(const struct split_entry *entries, int size, int rank) {
    const struct split_entry *own = &entries[rank];
    int before = 0;
    for (int other = 0; other < size; other++)
        before += entries[other].color == own->color &&
                  (entries[other].key != own->key ? entries[other].key < own->key : other < rank);
    return before;
}

/* A collective cannot be taken back, so a split that has to stop during it fails the parent. */
static ferry_result wait_for_all_gather(const struct creation *creation, struct run *all_gather) {
    ferry_comm *parent = creation->config.parent;
    while (!op_has_completed(&all_gather->op)) {
        ferry_result result = creation_check(creation);
        if (result == FERRY_ABORTED)
            arena_fail(&parent->arena, result);
        else if (result != FERRY_OK)
            arena_fail_here(&parent->arena, result);
        progress_poll(&parent->progress, &all_gather->op);
    }
    return comm_op_result(parent, all_gather);
}

static ferry_result wait_for_members(struct creation *creation) {
    struct bootstrap *bootstrap = &creation->bootstrap;
    struct split *split = split_of(bootstrap);
    const struct arena *parent = &creation->config.parent->arena;
    TRY(wait_for_all_gather(creation, split->all_gather));

    int global_ranks[FERRY_MAX_RANKS], size = 0, root = 0;
    bool spans_hosts = false;
    for (int other = 0; other < parent->size; other++) {
        if (split->entries[other].color != split->entries[parent->rank].color)
            continue;
        int rank = rank_in_child(split->entries, parent->size, other);
        global_ranks[rank] = global_rank(parent->rank_map, other);
        root = rank ? root : other;
        spans_hosts |= !topology_is_here(&parent->topology, other);
        size++;
    }
    if (root != parent->rank)
        close_listeners(split);
    if (!spans_hosts)
        socket_close_listener(&split->tcp_listener);
    if (!topology_is_here(&parent->topology, root))
        split->root_ip = split->entries[root].tcp_address;
    bootstrap->address = split->entries[root].address;
    bootstrap->address.name[sizeof bootstrap->address.name - 1] = '\0';
    creation_set_members(creation, rank_in_child(split->entries, parent->size, parent->rank), size,
                         global_ranks);
    return FERRY_OK;
}

/* ---- Joining ---- */

/* The root listened before it gave out its address, so a client that finds nobody has lost it. */
static ferry_result join(struct bootstrap *bootstrap) {
    struct split *split = split_of(bootstrap);
    if (bootstrap_is_root(bootstrap)) {
        TRY(error_restore(&split->listening));
        int unix_listener = split->unix_listener, tcp_listener = split->tcp_listener;
        split->unix_listener = split->tcp_listener = -1;
        return join_as_root(bootstrap, unix_listener, tcp_listener);
    }
    if (!*bootstrap->address.name)
        return join_fail_without_root(bootstrap);
    const union ip *root_ip = ip_is_set(&split->root_ip) ? &split->root_ip : NULL;
    ferry_result result;
    while ((result = join_as_client(bootstrap, root_ip)) == FERRY_PENDING)
        TRY(bootstrap->client.error == EAGAIN ? join_pause(bootstrap)
                                              : join_fail_without_root(bootstrap));
    return result;
}

static ferry_result listen_for_members(struct split *split, const struct net *net,
                                       struct split_entry *own) {
    TRY(listen_at_random_address(&own->address, &split->unix_listener));
    if (!net)
        return FERRY_OK;
    own->tcp_address = net_ip(net);
    return tcp_listen(&own->tcp_address, &split->tcp_listener);
}

ferry_result split_prepare(int color, int key, const ferry_config *config,
                           struct creation **creation, struct split_entry **entries) {
    const ferry_comm *parent = config->parent;
    struct split *split =
        rendezvous_allocate(sizeof *split + (size_t)parent->arena.size * sizeof *split->entries,
                            (struct rendezvous){join, .close = close_split});
    if (!split)
        return FERRY_SYSTEM_ERROR;
    split->unix_listener = split->tcp_listener = -1;
    struct split_entry *own = &split->entries[parent->arena.rank];
    own->color = color;
    own->key = key;
    if (error_save(&split->listening, listen_for_members(split, parent->net, own)))
        own->address = (struct bootstrap_address){0};
    *entries = split->entries;
    TRY(creation_allocate(&split->base, config, creation));
    /* Without encryption, the all-gather shows the addresses' tokens to the network. */
    memcpy((*creation)->bootstrap.second_token, parent->shrink.address.token, TOKEN_BYTES);
    (*creation)->wait_for_members = wait_for_members;
    return FERRY_OK;
}

void split_set_all_gather(struct creation *creation, struct run *all_gather) {
    run_retain(all_gather);
    split_of(&creation->bootstrap)->all_gather = all_gather;
}

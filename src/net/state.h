/* What net.c, mesh.c and server.c share. */
#pragma once

#include "net/lifeline.h"
#include "net/link.h"
#include "net/net.h"

#include <pthread.h>

/* A rank on another host. */
struct remote {
    struct lifeline lifeline;
    struct link link;
};

struct net {
    struct arena *arena;
    union ip ip;
    struct fabric fabric;
    int listener; /* for lifelines */
    int count;
    struct remote *remotes; /* in rank order */
    struct remote *of_rank[FERRY_MAX_RANKS];
    char *frames;
    uint64_t sequences;

    pthread_t thread;
    bool has_thread;
    _Atomic enum { NET_STARTING, NET_SERVING, NET_ENDING } phase;
    int poller, alarm; /* an epoll set, and an eventfd in it */
    atomic_bool is_asleep;
    atomic_bool has_told_failure, has_hurried_flight_record;

    /* The state to tell other hosts, the one told, and a rank whose echo is still awaited. */
    _Atomic uint32_t state, announced;
    _Atomic int late_rank;
};

#define FOR_EACH_REMOTE(remote, net)                                                               \
    for (struct remote * (remote) = (net)->remotes; (remote) < (net)->remotes + (net)->count;      \
         (remote)++)

ferry_result mesh_connect(struct net *net, const struct net_peers *peers);

ferry_result server_start(struct net *net);
/* Any thread may call these two. What the thread is to see must have been stored before. */
void server_wake(struct net *net);
/* Unless it has been done: tells the other hosts of the failure in the arena. */
void server_pass_failure_on(struct net *net);
void server_tell_failure(void *context, ferry_result result, const char *message);

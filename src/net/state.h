/* What net.c, mesh.c and server.c share. */
#pragma once

#include "net/data_conn.h"
#include "net/lifeline.h"
#include "net/net.h"

#include <pthread.h>

/* A rank on another host. */
struct remote {
    struct control_channel control;
    struct data_conn data;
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
    _Atomic enum { NET_STARTING, NET_RUNNING, NET_ENDING } phase;
    int epoll_fd, wake_fd; /* an epoll set, and an eventfd in it */
    atomic_bool is_asleep;
    atomic_bool has_sent_failure, has_sent_urgent_record;

    /* The state to tell other hosts, the one told, and a rank whose echo is still awaited. */
    _Atomic uint32_t state, announced;
    _Atomic int late_rank;
};

#define FOR_EACH_REMOTE(remote, net)                                                               \
    for (struct remote * (remote) = (net)->remotes; (remote) < (net)->remotes + (net)->count;      \
         (remote)++)

ferry_result net_connect_peers(struct net *net, const struct net_peers *peers);

ferry_result net_thread_start(struct net *net);
/* Any thread may call these two. What the thread is to see must have been stored before. */
void net_thread_wake(struct net *net);
/* Unless it has been done: tells the other hosts of the failure in the arena. */
void net_forward_failure(struct net *net);
void net_send_failure(void *context, ferry_result result, const char *text);

/* The state that net.c, connect.c and net_thread.c share. */
#pragma once

#include "net/control.h"
#include "net/data_conn.h"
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
    int listener; /* for control channels */
    int count;
    struct remote *remotes; /* in rank order */
    struct remote *of_rank[FERRY_MAX_RANKS];
    char *frames;
    uint64_t sequences;

    pthread_t thread;
    bool has_thread;
    _Atomic enum { NET_STARTING, NET_RUNNING, NET_ENDING } phase;
    int epoll_fd, wake_fd; /* wake_fd is an eventfd in the epoll set */
    atomic_bool is_asleep;
    atomic_bool has_sent_failure, has_sent_urgent_record;

    /* The rank's state as last given to net_announce, and as last sent to the other hosts. */
    _Atomic uint32_t state, announced;
    _Atomic int late_rank; /* whose acknowledgement the announcement is waiting for */
};

#define FOR_EACH_REMOTE(remote, net)                                                               \
    for (struct remote * (remote) = (net)->remotes; (remote) < (net)->remotes + (net)->count;      \
         (remote)++)

/* Opens both connections to every remote rank. */
ferry_result net_connect_peers(struct net *net, const struct net_peers *peers);

ferry_result net_thread_start(struct net *net);
/* Wakes the network thread if it sleeps. Any thread may call it, after storing the new work. */
void net_thread_wake(struct net *net);
/* Sends the arena's failure to the other hosts, if there is one and none has been sent. */
void net_forward_failure(struct net *net);
/* Sends a failure to every remote rank. `context` is the net, as this is the arena's callback. */
void net_send_failure(void *context, ferry_result result, const char *text);

/* One communicator's part of the network. */
#pragma once

#include "net/interface.h"

/* The request queue cannot fill up: the rings of slots, headers and channels stop a rank sooner. */
enum { MAX_WORK_REQUESTS = 1024 };

/* A put or a signal for the peer's arena. A put's bytes are read only when it is sent. */
struct work_request {
    struct record record;
    const char *from;
    uint64_t sequence;
    bool needs_ack;
};

/* A rank on another host. */
struct remote {
    struct net *net;
    int peer;
    struct region areas_out[AREA_COUNT], areas_in[AREA_COUNT];

    /* The scheduler writes these, and needs no lock. */
    _Atomic uint32_t queued;
    uint64_t last_sequence; /* of the latest request that needs an acknowledgement */
    atomic_bool is_awaited, is_signalled;
    struct remote *next_signalled;
    struct work_request requests[MAX_WORK_REQUESTS];

    /* Any thread may read these. */
    _Atomic uint32_t taken, acked_state;
    _Atomic uint64_t acked_sequence;
    atomic_bool is_abandoned; /* the peer has gone, so requests are dropped */

    /* The rest needs the network's lock. */
    struct link *link; /* or NULL */
    uint64_t far_net;  /* the id of the peer's net, once it has agreed to this link */
    bool has_asked;    /* for that */
    TAILQ_ENTRY(remote) on_link, in_turn;
    bool is_ready;
    /* The latest sequence numbers that were put in a frame, that need an acknowledgement, and for
     * which one was requested. */
    uint64_t framed_sequence, due_sequence, requested_sequence;
    uint32_t framed_state;
    struct wire_state wire;
    uint64_t record_stamp;
    bool owes_record;
    enum connection_state connection;
    int64_t ended_at;
};

struct net {
    uint64_t id; /* first, as it is the key in a tree. Only the communicator's ranks learn it. */
    int rank;
    union ip ip;
    bool encrypts;
    int count;
    struct remote *remotes; /* in rank order */
    struct remote *of_rank[FERRY_MAX_RANKS];
    uint64_t sequences;
    _Atomic uint32_t state; /* as last given to net_announce */
    atomic_bool has_sent_failure, has_sent_urgent_record;

    /* These need the network's lock. */
    enum { NET_CLOSED, NET_CONNECTING, NET_RUNNING } phase;
    struct interface *interface;
    struct arena *arena;
    struct saved_error connecting_error; /* that the network thread has met */
};

#define FOR_EACH_REMOTE(remote, net)                                                               \
    for (struct remote * (remote) = (net)->remotes; (remote) < (net)->remotes + (net)->count;      \
         (remote)++)

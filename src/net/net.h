/* A rank's connections to all ranks of its communicator that are on other hosts, and the thread
 * that serves them. To the engine, the network is a way to write to another host's arena. */
#pragma once

#include "net/fabric.h"
#include "wait/failure.h"

struct net;

/* ---- Start-up, in this order ---- */

/* Where a rank listens until all have connected. */
struct net_address {
    union ip control;
    struct fabric_name data;
};

ferry_result net_listen(struct net **net, const union ip *ip, const char *provider,
                        const struct topology *topology, struct net_address *address);

struct net_peers {
    const struct net_address *addresses; /* by rank */
    const char *token;
    const struct rank_map *rank_map;
    int64_t deadline;
    /* Called at intervals while some ranks are not connected. A failure ends the wait. */
    ferry_result (*poll)(void *context, struct ranks missing);
    void *context;
};

ferry_result net_connect(struct net *net, struct arena *arena, const struct net_peers *peers);
/* Once the arena has its group and its status entry. */
void net_begin(struct net *net);

/* This rank's, without a port. */
union ip net_ip(const struct net *net);

/* ---- For passes ----
 *
 * What is meant for one peer arrives in order. `to` and `word` are where it would go if the peer's
 * arena were this one. `from` lies in the arena, and must stay as it is until the peer has it. */

/* A post must follow. */
void net_put(struct net *net, int peer, const void *to, const void *from, size_t bytes);
/* Gives a ticket. Tickets grow. */
uint64_t net_signal(struct net *net, int peer, const counter *word, uint32_t value);
/* Whether the peer has acknowledged that all data up to the ticket is in its arena, or has gone. If
 * not, the rank's doorbell rings when it has. Data that only this host's kernel holds does not
 * count: the end of a process resets its connections, which discards that. */
bool net_is_acked(struct net *net, int peer, uint64_t sequence);

/* ---- The end ---- */

/* Sends the flight record and the aside now, ahead of an end that may follow. Only the first call
 * does anything, and any thread may make it. */
void net_hurry_flight_record(struct net *net);
/* Tells the other hosts of a state, once they have all that was sent before. It does not wait.
 */
void net_announce(struct net *net, enum rank_state state);
/* Whether that has been done. */
bool net_has_announced(const struct net *net);
/* Gives a rank that has yet to hear of it, or -1, which it also gives after a failure. */
int net_uninformed_rank(struct net *net);
/* Closes the connections. */
void net_end(struct net *net);
/* Also ends it. Takes NULL. */
void net_free(struct net *net);

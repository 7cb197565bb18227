/* A rank's connections to the ranks of its communicator on other hosts, and the network thread that
 * serves them. To the scheduler, the network is a way to write to another host's arena. */
#pragma once

#include "net/fabric.h"
#include "wait/failure.h"

struct net;

/* ---- Start-up, in this order ---- */

/* Where a rank listens until all its peers have connected. */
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
    /* net_connect calls this at intervals while ranks are missing. A failure ends the wait. */
    ferry_result (*poll)(void *context, struct ranks missing);
    void *context;
};

ferry_result net_connect(struct net *net, struct arena *arena, const struct net_peers *peers);
/* Lets the network thread start work. The arena must have its rank map and its status entry. */
void net_start(struct net *net);

/* Returns this rank's IP address, without a port. */
union ip net_ip(const struct net *net);

/* ---- For the scheduler ----
 *
 * Puts and signals for one peer arrive in order. `to` and `word` are the addresses that they would
 * have if the peer's arena were this one. `from` lies in the arena, and must not change until the
 * peer has the data. */

/* Queues a write to the peer's arena. A net_signal must follow, as only that wakes the thread. */
void net_put(struct net *net, int peer, const void *to, const void *from, size_t bytes);
/* Queues a store to one of the peer's counters. Returns its sequence number; these only grow. */
uint64_t net_signal(struct net *net, int peer, const counter *word, uint32_t value);
/* Returns true if the peer has acknowledged that all data up to `sequence` is in its arena, or has
 * gone. Otherwise the rank's doorbell rings when that happens. Data that only this host's kernel
 * holds does not count, as the kernel discards it when the process ends. */
bool net_is_acked(struct net *net, int peer, uint64_t sequence);

/* ---- Shutting down ---- */

/* Sends the flight record and the cross-comm note at once, as the process may be about to end. Any
 * thread may call it, and only the first call has an effect. */
void net_send_flight_record_now(struct net *net);
/* Asks the network thread to tell the other hosts of this rank's new state, after they have
 * acknowledged all earlier data. Does not wait. */
void net_announce(struct net *net, enum rank_state state);
/* Returns true once the state from net_announce has been sent. */
bool net_has_announced(const struct net *net);
/* Returns a rank that has not yet received the announced state. Returns -1 if there is none, or if
 * the communicator has failed. */
int net_uninformed_rank(struct net *net);
/* Stops the network thread, and closes the connections. */
void net_stop(struct net *net);
/* Calls net_stop, and frees the memory. `net` may be NULL. */
void net_free(struct net *net);

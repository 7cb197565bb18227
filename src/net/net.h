/* A communicator's way to its ranks on other hosts. To the scheduler, the network is a way to write
 * to another host's arena. The process's communicators share the links and the thread beneath. */
#pragma once

#include "net/fabric.h"
#include "net/tls.h"
#include "wait/failure.h"

struct net;

/* ---- Start-up, in this order ---- */

/* Where a process listens until all its peers have connected. The key is a secret. */
struct interface_address {
    uint64_t id;
    union ip control;
    struct fabric_name data;
    struct tls_key key;
    union ip reserved; /* where the process can listen later, for a shrink */
};

struct net_address {
    uint64_t net;
    struct interface_address interface;
};

/* Names the provider that the process already uses at `ip`, or else the best that is there. */
ferry_result net_best_provider(const union ip *ip, char provider[PROVIDER_BYTES]);

struct net_plan {
    const struct topology *topology;
    int rank;
    union ip ip;
    const char *provider;
    bool encrypts;
};

/* The net must be freed even if this fails. */
ferry_result net_listen(struct net **net, const struct net_plan *plan, struct net_address *address);

struct net_peers {
    const struct net_address *addresses; /* by rank */
    const struct rank_map *rank_map;
    int64_t timeout, deadline;
    /* net_connect calls this at intervals while ranks are missing. A failure ends the wait. */
    ferry_result (*poll)(void *context, struct ranks missing);
    void *context;
};

/* From its success on, peers write to the arena, which must have its rank map and status entry. */
ferry_result net_connect(struct net *net, struct arena *arena, const struct net_peers *peers);
/* From now on, the communicator's failure goes to the other hosts at once. */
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
/* Tells the other hosts of this rank's new state, after all earlier data. Does not wait. */
void net_announce(struct net *net, enum rank_state state);
/* Returns true once every peer has that state, or has gone. */
bool net_has_announced(struct net *net);
/* Sends the arena's failure to the other hosts, if there is one and none has been sent. */
void net_forward_failure(struct net *net);
/* Leaves the links, and closes those that no other communicator uses. */
void net_stop(struct net *net);
/* Calls net_stop, and frees the memory. `net` may be NULL. */
void net_free(struct net *net);

void net_forget_after_fork(void);

/* Models src/net. The work requests on a connection from one rank to another arrive in order, and
 * as late as the schedule likes. A collective uses the connections to the rank's relay ranks. A
 * message uses the one to its peer, which may be among those.
 *
 * The network may read the source of a put at any time until it arrives. The model requires the
 * source to be the same at sending and at arrival. A cell never gets an old stamp back, so the
 * source is then the same at all times between. */
#pragma once

#include "arenas.h"

void connections_open(void);
void connections_begin_trial(void);
void connections_close(void);

/* Adds an actor for each connection that the trial can use, and for each rank's flow control. */
void connections_start_trial(void);

/* Returns the rank that receives the rank's part in collectives on that host. */
int relay_of(const struct rank *rank, int host);

/* Queues a copy to the arena of the peer's host. With `is_once_per_stamp`, the copy must find
 * nothing there that has its own stamp or a later one. */
void connection_put(const struct rank *rank, int peer, struct cell *to, const struct cell *from,
                    size_t count, bool is_once_per_stamp);
/* Queues a store to a counter on the peer's host. A signal for flow control only frees buffers, so
 * the peer may leave before it arrives. */
void connection_signal(const struct rank *rank, int peer, word *counter, word value,
                       bool is_flow_control);

/* Returns a hash of the work requests that are in flight. */
uint64_t connections_hash(void);
/* Requires that everything but flow control has arrived. */
void connections_check_drained(void);

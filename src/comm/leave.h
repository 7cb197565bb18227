/* How a rank leaves an open communicator: by an abort, in destroy, or at exit. */
#pragma once

#include "comm/comm.h"

/* Fails the communicator with FERRY_ABORTED and the thread's latest message. */
void comm_abort_open(ferry_comm *comm);
/* Finishes the ops that can finish, and cancels the receives that no message has reached. */
void comm_drain(ferry_comm *comm);
/* Tells the other ranks that this one is exiting, or has left. Returns whether nothing had failed
 * by then. */
bool comm_depart(ferry_comm *comm, enum rank_state state);

/* Waits for the graphs that have been launched, up to their last op on this communicator. */
void comm_drain_replays(ferry_comm *comm);
/* Does what ferry_comm_flush does. A deadline of 0 only looks. */
ferry_result comm_flush(ferry_comm *comm, int64_t deadline);

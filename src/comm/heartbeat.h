/* A rank cannot read the state of a process in another container. So where a host's ranks are in
 * different PID namespaces, each shows that it is not stopped by writing the time to its arenas. */
#pragma once

#include "shm/arena.h"

void heartbeat_start_if_needed(const struct arena *arena);
void heartbeat_forget_after_fork(void);

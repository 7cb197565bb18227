/* Finds deadlocks, also across communicators, long before a timeout would.
 *
 * A blocked process whose ops all stand still shows its peers the length of the chain of such
 * processes that it waits for: one more than theirs. An op that needs several ranks counts the
 * longest of their chains, and the process counts the shortest among its ops, as any op's end may
 * wake it. A chain that ends at a running process stays short. One that outgrows the number of
 * processes in it is a cycle that nothing can break. */
#pragma once

#include "shm/flight_record.h"

/* How long ops must stand still first. It must exceed a chain's lifetime, so that no chain outlives
 * the progress that has broken it. */
#define DEADLOCK_PATIENCE (7 * SECOND)

struct deadlock_watch {
    int64_t patience, next_look;
    struct wait_chain awaited; /* by this communicator's ops; other communicators' polls read it */
    bool has_told;
};

struct sched;

/* Fails the communicator in a deadlock that is certain, and prints a line for one that is likely.
 */
void deadlock_tick(struct sched *sched);

/* How many cores this process may really use. */
#pragma once

#include <sched.h>

void cores_allowed(cpu_set_t *cores);

/* Notes that `ranks` ranks run on this host, of which `rivals` (this one included) may run on this
 * process's cores. The most crowded communicator decides. */
void cores_note_ranks(int ranks, int rivals);

/* Whole cores for each rank, within affinity and the cgroup's quota; 0 if ranks outnumber them. */
int cores_per_rank(void);

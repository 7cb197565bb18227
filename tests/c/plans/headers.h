/* Models src/sched/headers.c, which runs STEP_PUBLISH and STEP_CHECK, and the reading of a
 * clear-to-send (CTS) in src/sched/tags.c. `chunk` is the number of the run's first chunk. */
#pragma once

#include "arenas.h"

void run_publish(const struct run *run, int64_t chunk);
/* Returns false if a collective's headers have not all arrived. */
bool run_check(struct run *run, int64_t chunk);

/* Reads the CTS of a tagged send. Returns false if it has not arrived. */
bool cts_read(const struct run *send);

static inline bool cts_is_read(const struct run *send) {
    return (int64_t)send->pair->cts_read >= send->plan.sequence;
}

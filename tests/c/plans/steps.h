/* The step interpreter, for collectives and messages alike. It models src/exec/cpu.c and the waits
 * of src/sched/pipeline.c. */
#pragma once

#include "world.h"

/* Runs a step of the chunk with that number on the channel. Returns false if it has to wait. */
bool run_step(struct run *run, int64_t chunk, const struct step *step);

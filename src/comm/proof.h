/* The proof, by which a communicator's ranks try their kernels together before any call uses them.
 * It is for drivers whose kernels cannot be trusted to reach another process: see docs/arc.md.
 *
 * It blocks, so it runs only where every rank is known to be waiting anyway: at the end of a
 * collective that all have made synchronously, or at the first capture of one. */
#pragma once

#include "comm/comm.h"

/* Returns whether the proof has yet to run, and could. */
bool proof_is_due(const ferry_comm *comm, const ferry_device *device);
/* If the kernels fail, later calls keep to the copy path, and captures are refused with the reason.
 * An error is returned only if the communicator has failed. */
ferry_result proof_run(ferry_comm *comm, ferry_device *device);

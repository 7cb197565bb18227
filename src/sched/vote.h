/* Chooses the path of a small eager collective once the ranks have proved their kernels.
 *
 * Such a kernel holds up all of its card's work while it waits, and the driver never ends that. So
 * it is launched only if every rank is in the same call, and will launch at once. A rank that is
 * willing waits a moment for the others on the CPU. In any other case all take the copy path, which
 * names a late rank or a mismatch, and never holds a stream up. */
#pragma once

#include "plan/descriptor.h"
#include "shm/arena.h"

/* Returns whether that collective takes a kernel. All ranks get the same answer, and one that is
 * not willing gets it at once. */
bool vote_on_kernel(struct arena *arena, int64_t sequence, const struct descriptor *call,
                    bool is_willing);

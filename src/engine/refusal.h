/* A rank that goes on after a refused collective is one call ahead of the ranks that made it. So
 * every descriptor carries its rank's count of refusals, and ranks whose counts differ fail. */
#pragma once

#include "engine/endpoint.h"

/* Counts a collective that this rank will not make. */
void refusal_note(struct endpoint *endpoint, const char *reason);

/* The other two are for passes. They fail the communicator if some rank has skipped a call. */

/* Once all descriptors have come. Gives whether the counts agree. */
bool refusals_agree(const struct collective *call, const struct descriptor *descriptors);
/* While the call waits for descriptors: a rank that has skipped it may never make another. */
void refusals_foresee(const struct collective *call);

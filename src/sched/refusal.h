/* A rank that goes on after a refused collective is one op ahead of the ranks that made it. So
 * every descriptor carries its rank's count of refusals, and ranks whose counts differ fail. */
#pragma once

#include "wait/failure.h"

/* Records this rank's latest refusal in its flight record. */
void refusal_record(struct arena *arena, uint32_t count, int64_t collectives_before,
                    const char *reason);

/* Returns whether the counts in a collective's headers agree, and else fails the communicator. */
bool refusals_agree(struct arena *arena, const struct header_set *headers);

/* While a collective waits for headers, this fails the communicator if a rank has refused it. That
 * rank may never publish another header. */
void refusals_foresee(struct arena *arena, const struct plan *plan);

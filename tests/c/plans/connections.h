/* What src/engine/forward.c and src/net do. Each rank has a link to its relay rank on every other
 * host, on which parcels arrive in order, and as late as the schedule likes.
 *
 * The network may read a parcel's source at any time from sending to arrival. So the source must be
 * the same at both, and as a cell never gets an old stamp back, it then is at all times between. */
#pragma once

#include "arenas.h"

void links_open(void);
void links_begin_trial(void);
void links_close(void);

/* For a step that has just run. */
void links_forward_step(const struct rank *rank, const struct call *call, int64_t round,
                        const struct step *step);
/* Tells of the slots and headers that the rank has finished with, if there is news. */
bool links_forward_room(const struct rank *rank);
/* The next parcel, if there is one and the relay rank is still there. */
bool links_deliver(const struct rank *rank, int host);

/* Of what is on its way. */
uint64_t links_hash(void);
/* Only word of room may be left over at the end. */
void links_check_drained(void);

/* With several hosts: passes on to the others what a rank's collectives write here. */
#pragma once

#include "engine/endpoint.h"

/* For a step that has just run. */
void forward_step(struct collective *call, const struct step *step);

/* Tells of the slots and headers that the rank has finished with. A device may have posted that,
 * so this ends every pass. */
void forward_room(struct endpoint *endpoint);

/* Whether all that other hosts need of the call has reached them, so that this process may end. */
bool forward_is_done(const struct collective *call);

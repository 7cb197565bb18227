/* A rank is often late or gone in one communicator because of another, where it waits or has seen
 * a failure. It leaves word of that in all its other arenas, for the errors of the peers there. */
#pragma once

#include "engine/endpoint.h"

/* In a pass, after a probe. */
void note_about_stall(struct endpoint *endpoint);
/* For an endpoint that has failed. Gives arena_failure. */
ferry_result note_about_failure(struct endpoint *endpoint);
/* About the thread's latest error. */
void note_about_failed_start(void);

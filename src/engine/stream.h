/* Stream order. The calling thread queues all of a collective's copies and posts at once, each
 * chunk behind a gate that the stages open when that chunk's waits are over. */
#pragma once

#include "engine/collective.h"

/* Sets the task's `done_event`. */
ferry_result stream_queue(struct collective *call, void *queues[QUEUE_COUNT]);

/* For a call that could not be queued to its end, once the communicator has failed. */
void stream_abandon(struct collective *call, void *queues[QUEUE_COUNT]);

/* Opens the gates of a failed call, and gives whether the device has got through it. Unless it
 * `gives_up` on the device, the last gate stays shut until the uploads have ended. */
bool stream_release(const struct collective *call, bool gives_up);

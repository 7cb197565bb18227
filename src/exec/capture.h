/* Captures ops into graphs. A captured op has no run in the scheduler: its launch is all there is,
 * and the watchdog learns of its replays from the channel's report. The caller holds the
 * scheduler's lock for submitting. */
#pragma once

#include "exec/executor.h"

/* Refuses, with the reason and the way out, if ops on that device cannot be captured. */
ferry_result capture_check(const struct exec_context *context, const ferry_device *device,
                           void *stream);

ferry_result capture_collective(struct run *run);
/* Takes messages on one device and stream, linked by `next` in the order of their posting. They
 * share launches, so that they never wait for each other. */
ferry_result capture_messages(struct run *first);
/* Comes when a captured run has been joined, and before it is freed. */
void capture_forget(struct run *run);

/* Waits for the replays that have been launched. It needs no lock. */
ferry_result capture_drain(struct exec_context *context, int64_t timeout);

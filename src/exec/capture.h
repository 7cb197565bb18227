/* Captures ops into graphs. A captured op has no run in the scheduler: its launch is all there is,
 * and the watchdog learns of its replays from the channel's report. The caller holds the
 * scheduler's lock for submitting. */
#pragma once

#include "exec/executor.h"

/* Refuses, with the reason and the way out, if ops on that device cannot be captured. */
ferry_result capture_check(const struct exec_context *context, const ferry_device *device,
                           void *stream);

ferry_result capture_collective(struct run *run);

/* These two are for messages too. The first prepares a channel whose rounds the device counts. */
ferry_result capture_attach(struct run *run, int channel);
void capture_write_record(const struct run *run, int tag, uint64_t words[KERNEL_RECORD_WORDS]);

/* Returns FERRY_PENDING while launches on those channels have not ended. Without chains it shows
 * only that they have begun, and waits up to `timeout` for that. It needs no lock. */
ferry_result capture_query(struct exec_context *context, int64_t timeout);

/* Sends and receives in kernels: those in graphs, and eager ones under FERRY_STREAM_MESSAGE. Both
 * kinds use the same channels, and the watchdog sees both as replays. The caller holds the
 * scheduler's lock for submitting, and links the runs by `next` in the order of their posting.
 * They share launches, so that they never wait for each other. */
#pragma once

#include "exec/executor.h"

/* The messages have one device and one stream. */
ferry_result messages_capture(struct run *first);
/* Comes when a captured run has been joined, and before it is freed. */
void messages_forget_captured(struct run *run);

/* The messages have one device, and may have several streams. */
ferry_result messages_launch(struct run *first);
/* Does the first step of that for one message, which may allocate. */
ferry_result messages_attach(struct run *run);

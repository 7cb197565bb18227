/* Sends a queue's work to its ring, or to the graph that the queue is capturing. It keeps CUDA's
 * rules: waiting for a captured event draws a queue into that capture, and no event crosses the
 * border of one. */
#pragma once

#include "graph.h"

bool queue_is_capturing(const struct sim_queue *queue);
/* Returns why the command was refused, or NULL. */
const char *queue_submit(struct sim_queue *queue, struct command command);
/* Adds a launch as kernel_ops.capture describes, and makes the events stand for it. Returns its
 * node. */
int queue_capture_branch(struct sim_queue *queue, struct command launch, void *const *chains,
                         int chain_count, void *const *events, int event_count);

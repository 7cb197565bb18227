/* A device in software. Its queues and kernels run on threads of their own, with random delays, and it ends the
 * test if Ferry breaks a rule that a real device would punish only now and then. */
#pragma once

#include "device/card_kind.h"

/* Each call makes a new card. With `one_ring`, all of that card's queues run through one short ring
 * in the order of submission. */
ferry_device *sim_device_create(bool one_ring, uint64_t seed);
/* A driver for the cards that sim_device_create has made. Card N has the UUID "sim-N". */
extern const struct card_kind sim_kind;

/* Captures and replays work as CUDA's do. A graph may be destroyed while it is being replayed. */
void sim_capture_begin(void *stream);
struct sim_graph *sim_capture_end(void *stream);
void sim_graph_launch(struct sim_graph *graph, void *stream);
void sim_graph_destroy(struct sim_graph *graph);

/* While pins are refused, device_pin returns a device on the bounce route. */
void sim_device_refuse_pins(bool refuses);
/* Flips one bit of a copy. `copy_number` counts the copies in that direction, from 1. */
void sim_device_flip(ferry_direction direction, int copy_number);
/* Flips one bit of a unit that a kernel stores in a slot. `unit_number` counts those, from 1. */
void sim_device_flip_in_kernel(int unit_number);
/* After a failure in stream order, the queued copies run in no order, and their results are
 * undefined. This hides the device's copies from ThreadSanitizer. */
void sim_device_let_copies_race(bool may_race);
/* From now on every call fails and queued work is dropped. */
void sim_device_break(void);
/* Counts the queues, events, chains, graphs and ranges of memory that have not been given back. */
int sim_device_handles(void);

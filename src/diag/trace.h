/* FERRY_TRACE shows a communicator's ops on one track, and its collectives' chunks on a track for
 * each stage. Only the polling thread writes. */
#pragma once

#include "shm/channel.h"

struct trace;

ferry_result trace_create(const char *directory, const struct rank_map *rank_map, int rank,
                          struct trace **trace);
/* Adds the track of the out stage, which only several hosts need. */
void trace_show_network(const struct trace *trace);

/* `index` is the op's in the flight record. */
void trace_op_begins(const struct trace *trace, const struct op_record *call, uint64_t index,
                     int64_t time);
void trace_op_ends(const struct trace *trace, const struct op_record *call, uint64_t index,
                   int64_t time, bool succeeded);

/* Adds a chunk that the CPU has just finished, or that a device may start now. */
void trace_chunk(struct trace *trace, const struct op_record *call, const struct steps *steps,
                 int64_t began, bool by_device);
/* Ends the spans of the chunks that the device has signalled on that channel. */
void trace_device_signals(struct trace *trace, const struct channel *channel);

/* A header tells other ranks what op this rank is making. No output is written until the headers
 * have been checked. `chunk` is the number of the run's first chunk. */
#pragma once

#include "op/run.h"
#include "wait/wait.h"

/* Runs STEP_PUBLISH. */
void header_publish(struct run *run, int64_t chunk);

/* Runs STEP_CHECK, and returns whether it has passed. A mismatch fails the communicator. A
 * collective first waits for all ranks' headers, and uses `set` as scratch. */
bool header_check(struct run *run, int64_t chunk, struct header_set *set, struct watchdog *watchdog,
                  struct wait *wait);

/* With several hosts: sends `bytes` at `data` to one rank on each other host, and then sets the
 * word there. Returns the last network sequence number. */
uint64_t notify_hosts(const struct exec_context *context, void *data, size_t bytes, counter *word,
                      uint32_t value);
/* Sets a word of a pair, after `bytes` at `data`, for the peer on whichever host. */
void notify_peer(const struct exec_context *context, int peer, void *data, size_t bytes,
                 counter *word, uint32_t value);

/* Fails with the difference, if a message from `sender` does not fit this rank's receive. */
ferry_result header_compare_message(const struct arena *arena, int sender,
                                    struct message_header header, const struct descriptor *receive);

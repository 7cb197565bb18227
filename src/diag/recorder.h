/* The flight recorder keeps a rank's flight record in two places. The copy in the arena outlives
 * the rank, serves the peers' error messages, and is sent to other hosts. The copy on the status
 * page serves `ferry status`. One thread at a time may write. */
#pragma once

#include "diag/op_text.h"

struct recorder {
    struct flight_record *copies[2]; /* the second is NULL until the arena is open */
    struct totals totals;            /* kept here, as the copies are never read back */
    bool shows_stall;
    struct trace *trace; /* NULL without FERRY_TRACE */
};

/* Returns the op's index among all that the communicator has begun, for recorder_end. */
uint64_t recorder_begin(struct recorder *recorder, const struct op_record *call);
void recorder_end(struct recorder *recorder, const struct op_record *call, uint64_t index,
                  bool succeeded, uint64_t bytes_sent, uint64_t bytes_received);
/* Counts ops that have finished unseen, as replays do when they outrun their log. */
void recorder_skip(struct recorder *recorder, uint64_t count);
void recorder_note_stall(struct recorder *recorder, const struct stall *stall);

/* The copy may hold any values, as the writer does not pause for readers. */
void flight_record_read(const struct flight_record *shared, struct flight_record *copy);
/* Returns the ranks that the record's rank waits for now. A stopped rank waits for nobody. */
struct ranks flight_record_awaited(const struct flight_record *record, int size);

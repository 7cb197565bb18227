/* What one rank has done lately on one communicator, and what it waits for. One of its threads at a
 * time writes this: in the arena for the peers' errors, from where it is copied to other hosts, and
 * on the status page for `ferry status`. */
#pragma once

#include "base/rank_map.h"
#include "plan/descriptor.h"

enum { RECORDED_OPS = 32 };

/* Besides the collectives' kinds. */
enum { KIND_SEND = KIND_COUNT, KIND_RECV, KIND_START_UP };
_Static_assert(KIND_START_UP < 16, "a kind must fit the descriptor");

enum outcome { OUTCOME_NO_CALL, OUTCOME_UNFINISHED, OUTCOME_FINISHED, OUTCOME_FAILED };

struct op_record {
    struct descriptor what;
    int64_t number; /* of a collective */
    int32_t tag;
    int16_t peer;
    uint8_t outcome;
    uint8_t is_stream_ordered;
};

/* A wait, as the latest probe found it. */
struct stall {
    struct op_record call;
    struct ranks ranks; /* the rank's own stands for its device; none if there is no such wait */
    int64_t waited;
    int64_t seen_at;
};

struct totals {
    uint64_t begun, ended;
    uint64_t bytes_sent, bytes_received; /* the callers' inputs and outputs */
    int64_t ended_at;
};

/* The latest collective that the rank refused. It is written by the thread that made the call, and
 * only in the arena. The two numbers share a word, so they are read together. */
struct refusal {
    _Alignas(8) uint32_t count; /* of all so far */
    uint32_t calls_before;
    char reason[248];
};

struct flight_record {
    struct totals totals;
    struct op_record last_finished;
    struct stall stall;
    struct refusal refusal;
    struct op_record calls[RECORDED_OPS]; /* the nth that began is at n % RECORDED_OPS */
};

/* The writer's side. It never reads the copies back. */
struct recorder {
    struct flight_record *copies[2]; /* the first may be there before the second */
    struct totals totals;
    bool shows_stall;
};

/* Gives the call's place, for recorder_end. */
uint64_t recorder_begin(struct recorder *recorder, struct op_record *call);
void recorder_end(struct recorder *recorder, struct op_record *call, uint64_t place, bool succeeded,
                  uint64_t bytes_sent, uint64_t bytes_received);
void recorder_note_stall(struct recorder *recorder, const struct stall *stall);

/* The copy may hold any values, as its writer does not pause. */
void flight_record_read(const struct flight_record *shared, struct flight_record *copy);
/* The ranks that it waits for now. A rank that has been stopped waits for nobody. */
struct ranks flight_record_awaited(const struct flight_record *flight_record, int size);

static inline bool is_collective(const struct op_record *call) {
    return call->what.kind < KIND_COUNT;
}

const char *op_record_name(const struct op_record *call);
/* "all_reduce #7", "recv from rank 1". */
void text_add_op(struct text *text, const struct rank_map *rank_map, const struct op_record *call);
/* The same, and " with 555 float32, sum". */
void text_add_whole_op(struct text *text, const struct rank_map *rank_map,
                       const struct op_record *call);

/* A flight record says what one rank has done lately on one communicator, and what it waits for.
 * diag/recorder.h writes and reads it. */
#pragma once

#include "plan/descriptor.h"

enum { RECORDED_OPS = 32 };

enum outcome { OUTCOME_NO_CALL, OUTCOME_UNFINISHED, OUTCOME_FINISHED, OUTCOME_FAILED };

struct op_record {
    struct descriptor what;
    int64_t number; /* a collective's sequence number */
    int32_t tag;
    int16_t peer;
    uint8_t outcome : 2;      /* set only in a flight record, and must lie in the last 8 bytes */
    uint8_t is_unawaited : 1; /* a message that held up nobody at the latest tick */
    uint8_t : 0;              /* the caller's thread reads the rest while polls write the above */
    uint8_t is_stream_ordered : 1;
    /* The scheduler runs no captured call, no replay and no eager message that takes a kernel.
     * Their devices give them numbers of their own. */
    uint8_t is_unscheduled : 1;
    uint8_t is_eager : 1; /* unscheduled, but in no graph */
};

static inline bool is_collective(const struct op_record *call) {
    return kind_is_collective(call->what.kind);
}

/* A wait that the watchdog has found unmet. */
struct stall {
    struct op_record call;
    struct ranks ranks; /* that are awaited; the rank's own stands for its device */
    int64_t waited;
    int64_t seen_at;
};

struct totals {
    uint64_t begun, ended;
    uint64_t bytes_sent, bytes_received; /* of the callers' inputs and outputs */
    int64_t ended_at;
};

/* The latest collective that the rank has refused. The calling thread writes it, and only in the
 * arena. The two numbers share a word, so they are read together. */
struct refusal {
    _Alignas(8) uint32_t count; /* of all refusals so far */
    uint32_t calls_before;
    char reason[248];
};

/* A deadlock is likely if the processes' main threads are in it, and certain if all threads are. */
enum certainty { DEADLOCK_LIKELY, DEADLOCK_CERTAIN, CERTAINTIES };

/* The chains of blocked processes that begin at this rank's. sched/deadlock.h has the rules. */
struct wait_chain {
    int64_t good_until;
    uint64_t process;
    uint32_t length[CERTAINTIES];
    struct ranks members; /* a Bloom filter of the processes in them */
};

struct flight_record {
    struct totals totals;
    struct op_record last_finished;
    struct stall stall; /* has no ranks if the rank is not waiting */
    struct refusal refusal;
    struct wait_chain chain;              /* only in the arena */
    struct op_record calls[RECORDED_OPS]; /* the nth op that began is at n % RECORDED_OPS */
};

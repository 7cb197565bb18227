/* Random calls of every kind, which check their own results. All ranks of a communicator make the
 * same call from the same seed. */
#pragma once

#include "plan/descriptor.h"
#include "suite/devices.h"

/* The kinds of call, after the collectives of `enum kind`. */
enum { UNEVEN_ALL_TO_ALL = COLLECTIVE_KINDS, RING, OVERLAPPING_RING, RANDOM_CALL_KINDS };

struct random_call {
    struct buffer in, out;
    ferry_comm *comm;
    ferry_request *request;
    int kind, root, salt;
    size_t count;
};

struct random_call random_call_create(int most_ranks);
void random_call_free(struct random_call *call);

/* If one of these two returns FERRY_OK, random_call_finish must follow. */
ferry_result random_call_start(struct random_call *call, ferry_comm *on, uint64_t seed);
ferry_result random_call_start_kind(struct random_call *call, ferry_comm *on, int kind,
                                    uint64_t seed);
/* Ends the process if the call succeeds with a wrong result. */
ferry_result random_call_finish(struct random_call *call);

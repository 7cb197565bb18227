/* Random calls of every kind, which check their own results. All ranks of a communicator make the
 * same call from the same seed. */
#pragma once

#include "plan/descriptor.h"
#include "suite/devices.h"

struct errand {
    struct buffer in, out;
    ferry_comm *comm;
    ferry_request *request;
    int kind, root, salt;
    size_t count;
};

struct errand errand_create(int most_ranks);
void errand_free(struct errand *errand);

/* If that gives FERRY_OK, errand_finish must follow. */
ferry_result errand_start(struct errand *errand, ferry_comm *on, uint64_t seed);
/* Ends the process if the call succeeds with a wrong result. */
ferry_result errand_finish(struct errand *errand);

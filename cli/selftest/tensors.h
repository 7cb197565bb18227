/* bfloat16 tensors of whole numbers that differ by rank, by position and by `salt`. A worker that
 * fails ends its process, so nothing here cleans up after a failure. */
#pragma once

#include "selftest/selftest.h"

struct tensor {
    char *at;
    size_t count;
};

/* Values that `of_rank` may have besides a rank. */
enum { SUM_OF_RANKS = -1, POISON = -2 };

/* Opens the card and creates the communicator. */
ferry_result worker_join(struct worker *worker);
ferry_result worker_leave(struct worker *worker);
ferry_options worker_options(const struct worker *worker);

ferry_result tensor_allocate(const struct worker *worker, size_t count, struct tensor *tensor);
void tensor_free(const struct worker *worker, struct tensor tensor);
ferry_result tensor_fill(const struct worker *worker, struct tensor tensor, int of_rank, int salt);
/* `what` names the tensor in the error. */
ferry_result tensor_check(const struct worker *worker, struct tensor tensor, int of_rank, int salt,
                          const char *what);

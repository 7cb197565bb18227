/* bfloat16 tensors of whole numbers that differ by rank, by position and by `salt`. A worker that
 * fails ends its process, so nothing here cleans up after a failure. */
#pragma once

#include "selftest/selftest.h"

struct tensor {
    char *at;
    size_t count;
};

/* Values that `of_rank` may have besides a rank. The sum of sums is that of two all-reduces. */
enum { SUM_OF_RANKS = -1, POISON = -2, SUM_OF_SUMS = -3 };

struct worker worker_plan(const struct report *report, int rank, int64_t step_timeout);
/* Opens the card and creates the communicator. */
ferry_result worker_join(struct worker *worker);
ferry_result worker_leave(struct worker *worker);
ferry_options worker_options(const struct worker *worker);
/* Waits for the compute stream, and fails if the communicator has. */
ferry_result worker_drain(const struct worker *worker);
/* Gives all ranks the longest time that has passed on any since its `start`. */
ferry_result worker_longest_since(const struct worker *worker, int64_t start, int64_t *longest);

static inline struct tensor tensor_part(struct tensor tensor, size_t first, size_t count) {
    return (struct tensor){tensor.at + first * sizeof(uint16_t), count};
}

ferry_result tensor_allocate(const struct worker *worker, size_t count, struct tensor *tensor);
void tensor_free(const struct worker *worker, struct tensor tensor);
ferry_result tensor_sum(const struct worker *worker, struct tensor input, struct tensor output,
                        void *stream);
ferry_result tensor_fill(const struct worker *worker, struct tensor tensor, int of_rank, int salt);
/* Waits for the calls first. `what` names the tensor in the error. */
ferry_result tensor_check(const struct worker *worker, struct tensor tensor, int of_rank, int salt,
                          const char *what);

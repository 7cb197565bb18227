/* An op is one collective or message as the user asked for it. It does not know its communicator.
 */
#pragma once

#include "plan/plan.h"

#include <stdatomic.h>

struct op {
    struct plan plan; /* holds the descriptor and the lengths */
    /* The blocks for and from each rank. A message has one of the two, with one block. */
    const char **send;
    char **recv;
    union factor *factors; /* room for each rank's, which come with the headers */
    const void *scalar;    /* where a collective's factor lies on the device, or NULL */

    ferry_device *device; /* NULL for host memory */
    void *stream;
    bool joins_stream; /* the caller makes its stream wait for the op at once */
    int64_t timeout;
    int *source;
    void (*on_finish)(void *context);
    void *on_finish_context;

    _Atomic ferry_result result; /* FERRY_PENDING until it has completed */
    atomic_bool is_in_callback;
    atomic_bool is_joined; /* a stream waits for it */
    atomic_int waiters;    /* threads that have waited for a while, and ferry_expect's calls */
};

static inline bool op_has_completed(const struct op *op) {
    return atomic_load(&op->result) != FERRY_PENDING;
}

/* The one way in which an op ends. */
void op_complete(struct op *op, ferry_result result);

/* Returns the op's result. If `on_finish` is running, this first waits up to `patience` for it to
 * return, so that the caller may free the callback's context. */
ferry_result op_result(const struct op *op, int64_t patience);

/* A range of the caller's memory. */
struct span {
    uintptr_t begin, end;
};

static inline struct span span_at(const void *start, uint64_t bytes) {
    return (struct span){(uintptr_t)start, (uintptr_t)start + bytes};
}

static inline bool spans_overlap(struct span a, struct span b) {
    return (a.begin > b.begin ? a.begin : b.begin) < (a.end < b.end ? a.end : b.end);
}

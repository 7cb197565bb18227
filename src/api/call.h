/* The checks that public calls share, and the struct that carries a data call through them. */
#pragma once

#include "api/launch.h"

/* A public call whose arguments are being checked. */
struct call {
    const char *name;
    ferry_comm *comm;
    const ferry_options *options; /* never NULL, and of this version's size */
    size_t element_bytes;
    bool is_in_group, is_captured;
    bool is_eager_kernel; /* a message that takes a kernel outside a graph */
};

/* An error that names the call. */
#define refuse(call, format, ...)                                                                  \
    fail(FERRY_INVALID_ARGUMENT, "ferry_%s: " format, (call)->name, __VA_ARGS__)

/* Refuses NULL, and a communicator that was inherited through a fork. */
ferry_result check_comm(const char *name, const ferry_comm *comm);

/* Does what comm_wait_until_ready does, after starting the ops that the creation may wait for. */
ferry_result wait_until_ready(ferry_comm *comm);

/* Counts a collective that this rank will not make, so that its next one is not paired with it. */
void count_refusal(ferry_comm *comm, const char *reason);
/* Every public collective that fails returns through this. Returns `result`. */
ferry_result count_if_refused(ferry_comm *comm, ferry_result result);

/* Checks all that data calls have in common, and that the communicator has not failed. Options
 * from another version of ferry.h are converted into `converted`, which must outlive the call. */
ferry_result call_begin(struct call *call, const char *name, bool is_collective, ferry_comm *comm,
                        ferry_dtype dtype, const ferry_options *options, ferry_options *converted);

static inline ferry_result call_check_rank(const struct call *call, const char *argument,
                                           int rank) {
    int size = call->comm->arena.size;
    if (rank < 0 || rank >= size)
        return refuse(call, "%s is %d, but the ranks are 0 to %d", argument, rank, size - 1);
    return FERRY_OK;
}

static inline ferry_result call_check_count(const struct call *call, const char *argument,
                                            size_t count, uint64_t *bytes) {
    if (__builtin_mul_overflow(count, call->element_bytes, bytes) ||
        *bytes > call->comm->sched.limits.max_block_bytes)
        return refuse(call, "%s is %zu, which overflows the limit of %zu bytes a block", argument,
                      count, call->comm->sched.limits.max_block_bytes);
    return FERRY_OK;
}

static inline ferry_result call_check_buffer(const struct call *call, const char *argument,
                                             const void *buffer, size_t bytes) {
    if (!bytes)
        return FERRY_OK;
    if (!buffer)
        return refuse(call, "%s is NULL", argument);
    if ((uintptr_t)buffer & (call->element_bytes - 1))
        return refuse(call, "%s is misaligned for elements of %zu bytes", argument,
                      call->element_bytes);
    if (bytes > UINTPTR_MAX - (uintptr_t)buffer)
        return refuse(call, "%s overflows the address space with that count", argument);
    return FERRY_OK;
}

/* Makes an op with the call's options, and `extra_bytes` of room behind it. It is `on_stack` if
 * that is given and the op cannot outlive the call. */
ferry_result call_make_op(const struct call *call, struct user_op *on_stack, size_t extra_bytes,
                          struct user_op **op);
/* Takes the op over, and starts it if its arguments have been `checked` without failure. Then ends
 * the call as its options ask. */
ferry_result call_end(const struct call *call, struct user_op *op, ferry_result checked);

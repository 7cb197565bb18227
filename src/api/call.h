/* The public handles, and what every public call goes through. */
#pragma once

#include "engine/endpoint.h"

/* A ferry_comm is an endpoint under its public name. */
static inline struct endpoint *endpoint_of(const ferry_comm *comm) {
    return (struct endpoint *)comm;
}

/* A public call whose arguments are being checked. */
struct call {
    const char *name;
    struct endpoint *endpoint;
    const ferry_options *options; /* never NULL */
    size_t element_bytes;
};

/* An error that names the call. */
#define refuse(call, format, ...)                                                                  \
    fail(FERRY_INVALID_ARGUMENT, "ferry_%s: " format, (call)->name, __VA_ARGS__)

ferry_result check_comm(const char *name, const ferry_comm *comm);
ferry_result check_config(const char *name, const ferry_config *config);

/* Every public collective returns through this. Gives `result`. */
ferry_result count_if_refused(ferry_comm *comm, ferry_result result);

/* Checks all that calls have in common, and that the communicator has not failed. */
ferry_result call_begin(struct call *call, const char *name, ferry_comm *comm, ferry_dtype dtype,
                        const ferry_options *options);
ferry_result call_check_rank(const struct call *call, const char *argument, int rank);
ferry_result call_check_count(const struct call *call, const char *argument, size_t count,
                              uint64_t *bytes);
ferry_result call_check_buffer(const struct call *call, const char *argument, const void *buffer,
                               size_t bytes);

/* Gives a task with the call's options, in a struct of `size` bytes: `on_stack` if the task cannot
 * outlive the call, and else a new one. */
ferry_result call_make_task(const struct call *call, struct task *on_stack, size_t size,
                            struct task **task);
/* Takes the task over, and ends the call as its options ask. `issued` tells how issuing went. */
ferry_result call_end(const struct call *call, struct task *task, ferry_result issued);

/* Whether this thread is between ferry_group_start and ferry_group_end. */
bool group_is_open(void);

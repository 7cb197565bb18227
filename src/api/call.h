/* The checks that public calls share, and the struct that carries a data call through them. */
#pragma once

#include "comm/comm.h"

/* A public call whose arguments are being checked. */
struct call {
    const char *name;
    struct endpoint *endpoint;
    const ferry_options *options; /* never NULL, and of this version's size */
    size_t element_bytes;
};

/* An error that names the call. */
#define refuse(call, format, ...)                                                                  \
    fail(FERRY_INVALID_ARGUMENT, "ferry_%s: " format, (call)->name, __VA_ARGS__)

/* Refuses NULL, and a communicator that was inherited through a fork. */
ferry_result check_comm(const char *name, const ferry_comm *comm);

/* Counts a collective that this rank will not make, so that its next one is not paired with it. */
void count_refusal(ferry_comm *comm, const char *reason);
/* Every public collective returns through this. Gives `result`. */
ferry_result count_if_refused(ferry_comm *comm, ferry_result result);

/* Checks all that data calls have in common, and that the communicator has not failed. Options
 * from another version of ferry.h are converted into `converted`, which must outlive the call. */
ferry_result call_begin(struct call *call, const char *name, ferry_comm *comm, ferry_dtype dtype,
                        const ferry_options *options, ferry_options *converted);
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

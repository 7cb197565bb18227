/* A request is a list of ops, which it owns. */
#pragma once

#include "api/launch.h"

struct ferry_request {
    struct user_op *first, *last;
};

ferry_result request_create(ferry_request **request);
void request_add(ferry_request *request, struct user_op *op);
/* Moves the ops of `from` to the end of `to`. */
void request_move(ferry_request *to, ferry_request *from);
/* Joins each op to its own stream, and frees the request. */
ferry_result request_finish(ferry_request *request);

/* These do what ferry_join and ferry_request_free do, for an op that has no request. */
ferry_result user_op_join(struct user_op *op, void *stream);
void user_op_free(struct user_op *op);
/* Starts an op that is on the stack, and so in host memory, waits for it and frees it. */
ferry_result user_op_run_blocking(struct user_op *op);

/* Returns the deadline for a public call's `timeout_ms`. 0 stays 0, and means not to wait. */
int64_t deadline_after(int64_t timeout_ms);
/* Fails the call `name`, which was made on something that was inherited through a fork. */
ferry_result fail_inherited(const char *name);

/* A request is a list of calls in flight. It holds a reference to each, and to each one's device.
 */
#pragma once

#include "engine/task.h"

struct ferry_request {
    struct task *first, *last;
};

ferry_result request_create(ferry_request **request);
void request_add(ferry_request *request, struct task *task);
/* Moves the calls of `from` to the end of `to`. */
void request_move(ferry_request *to, ferry_request *from);
/* Joins each call to its own stream, and frees the request. */
ferry_result request_finish(ferry_request *request);

/* ferry_join and ferry_request_free, for a call that has no request. */
ferry_result task_join(struct task *task, void *stream);
void task_free(struct task *task);

/* The deadline for a public call's `timeout_ms`. 0 stays 0, and means not to wait. */
int64_t deadline_after(int64_t timeout_ms);
/* The error of the call `name` on something that was inherited through a fork. */
ferry_result fail_inherited(const char *name);

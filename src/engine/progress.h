/* The life of a task: submitted, advanced in passes, finished or failed. */
#pragma once

#include "engine/endpoint.h"

/* Has the proxy watch the caller's stream for a host-ordered task on a device. */
ferry_result progress_watch_stream(struct task *task);

/* Hands the task over. Unless it is on the caller's stack, the engine's thread sees it through. */
void progress_submit(struct task *task);

/* Whether any communicator of this process has host-ordered work on a device in flight. */
bool progress_has_host_ordered_work(void);

/* Whether this thread is in the middle of a pass: in the error handler, or a signal handler. */
bool progress_is_interrupted(void);
void progress_forget_after_fork(void);

/* One pass, unless another thread is making one. `now` may be old, or 0. */
struct pass progress_pass(struct endpoint *endpoint, int64_t now);

/* The two ends of a pass. False if another thread is making one. */
bool progress_enter_pass(struct endpoint *endpoint, int64_t now);
void progress_leave_pass(struct endpoint *endpoint);

/* Makes passes until the task has finished (with NULL, all tasks), or until the deadline. */
void progress_wait(struct endpoint *endpoint, const struct task *task, int64_t deadline);

/* How long a thread spins after such a pass. `busy_threads` of this rank want a core meanwhile. */
int64_t progress_spin(struct pass pass, int busy_threads);

/* The rest is for use within a pass. */
void progress_begin(struct task *task);
/* The task may be gone after these two. The second is for one that was never outstanding. */
void progress_finish(struct task *task, ferry_result result);
void progress_conclude(struct task *task, ferry_result result);
bool progress_task_is_ready(struct task *task, struct wait *wait);

/* What other parts use of the proxy thread. */
#pragma once

#include "exec/executor.h"

/* Returns whether this process has host-ordered work on a device in flight. */
bool proxy_has_work(void);
void proxy_forget_after_fork(void);

/* These are the functions of proxy_executor that do not depend on what the run moves. */
ferry_result proxy_prepare(struct run *run);
bool proxy_test(struct run *run);
void proxy_finish(struct run *run);

/* Has the proxy thread call the function, which may call the driver. */
void proxy_call(struct run *run, void (*function)(struct run *run));
/* Returns whether the run's thread has submitted a host-ordered collective before it, for the same
 * rank of the job, that has not finished. */
bool proxy_has_earlier_collective(const struct run *run);

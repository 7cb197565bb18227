/* Host order. The proxy is the one thread that calls drivers on the engine's behalf. It is given
 * only copies that can run at once, and posts a counter when they have landed. A failure here fails
 * the task's communicator. */
#pragma once

#include "device/device.h"
#include "engine/task.h"

ferry_result proxy_start(void);

/* Sets the task's `ready` when the work now in its stream has finished. Calls the driver. */
ferry_result proxy_watch_stream(struct task *task);

/* Posts follow the order of the calls on each queue. Does not call the driver. `seed` is for the
 * checksums. */
void proxy_copy_and_signal(struct task *task, enum queue queue, const struct copy *copies,
                           int count, uint32_t seed, counter *word, uint32_t value);

void proxy_forget_after_fork(void);

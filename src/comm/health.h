/* Asks Intel's driver about the cards whose kernels are running. No thread waits in Ferry for a
 * replay, the watchdog may not call a driver, and nothing else shows that a card has been reset. */
#pragma once

#include "ferry.h"

/* Starts the thread that does this for the communicators of kernel_teardown.h, unless it is
 * running. */
ferry_result health_start(void);
void health_forget_after_fork(void);

/* The process's one network thread serves all links. It works also while its ranks compute, since
 * the host's other ranks depend on what it receives. */
#pragma once

#include "base/error.h"

/* Needs the network's lock, and an open event loop. */
ferry_result net_thread_start(void);
void net_thread_forget_after_fork(void);

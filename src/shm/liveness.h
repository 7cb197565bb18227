/* Whether a rank's process lives. Each rank locks one byte of the arena's file: the kernel drops
 * the lock when the process ends, and forked children do not inherit it. */
#pragma once

#include "base/error.h"

/* Owns `fd` from here on, also if it fails. */
ferry_result liveness_lock(int fd, int rank);
void liveness_unlock(int fd);
bool liveness_is_locked(int fd, int rank);
/* As this process knows it, even across PID namespaces. 0 if it does not. */
int liveness_pid(int fd, int rank);

void liveness_forget_after_fork(void);

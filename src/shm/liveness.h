/* A liveness lock shows that a rank's process lives. Each rank locks one byte of the arena's file.
 * The kernel drops the lock when the process ends, and forked children do not inherit it. */
#pragma once

#include "base/error.h"

/* Takes `fd` over, also if it fails. */
ferry_result liveness_lock(int fd, int rank);
void liveness_unlock(int fd);
bool liveness_is_locked(int fd, int rank);
/* Returns the rank's pid in this process's PID namespace, or 0 if it has none there. */
int liveness_pid(int fd, int rank);

void liveness_forget_after_fork(void);

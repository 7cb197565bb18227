/* Whether a rank's process lives. Each rank locks one byte of the arena's file: the kernel drops
 * the lock when the process ends, and forked children do not inherit it. */
#pragma once

#include "base/error.h"

/* Owns `fd` from here on, also if it fails. */
ferry_result life_begin(int fd, int rank);
void life_end(int fd);
bool life_goes_on(int fd, int rank);
/* As this process knows it, even across PID namespaces. 0 if it does not. */
int life_pid(int fd, int rank);

void life_forget_after_fork(void);

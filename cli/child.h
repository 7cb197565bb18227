/* Work that calls a GPU driver runs in child processes: a driver may crash or hang, reads its
 * variables only once, and does not survive a fork. */
#pragma once

#include "base/error.h"

/* Runs `run` in `count` forked children at once, numbered from 0. They share the `bytes` of `data`,
 * which hold what they wrote afterwards, also on failure. Gives the first failure with its message:
 * one that `run` returned, a crash, or the timeout. What they print goes to stderr. */
ferry_result children_run(int count, ferry_result (*run)(int child, void *data), void *data,
                          size_t bytes, int64_t timeout);
/* Ends a child as one that has succeeded, with ferry_prepare_exit and _exit and nothing else. */
_Noreturn void child_exit_at_once(void);

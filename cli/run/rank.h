/* What --isolate does in a process that has just started. */
#pragma once

#include "base/error.h"

/* Gives a rank one card and local rank 0, in its environment and in `command`, and says so. Leaves
 * alone a process that is no rank, or that has inherited its rank's card. A process for which this
 * fails must not run. */
ferry_result isolate_if_rank(char **command);

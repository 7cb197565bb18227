/* For ranks with neither a token nor a launcher that names its run, such as those of a shell loop.
 * They count as one job only if one process has started them, and all in the same way. */
#pragma once

#include "base/error.h"

/* On rank 0: compares this process with the one that has come as `rank`. */
ferry_result check_same_job(int rank, int pid);

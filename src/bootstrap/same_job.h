/* Tells jobs apart when their ranks have neither a token nor a launcher that names its run, as in a
 * shell loop. Ranks count as one job only if one process has started them all in the same way. */
#pragma once

#include "base/error.h"

/* Compares this process, which is rank 0, with the process `pid` that has joined as `rank`. */
ferry_result check_same_job(int rank, int pid);

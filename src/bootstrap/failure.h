/* How a bootstrap detects failures, and how it words them. */
#pragma once

#include "bootstrap/bootstrap.h"

/* Asks the monitor whether `ranks` can still join. */
ferry_result bootstrap_check_peers(const struct bootstrap *bootstrap, struct ranks ranks);
/* Asks the monitor whether to go on waiting for `missing`. After a failure, `gone` has the ranks
 * that there is no point in staying for. */
ferry_result bootstrap_poll(const struct bootstrap *bootstrap, struct ranks missing,
                            struct ranks *gone);

/* If `result` is a failure, adds to the thread's latest message that it arose on this rank. */
ferry_result bootstrap_blame_self(const struct bootstrap *bootstrap, ferry_result result);
ferry_result bootstrap_fail_timed_out(const struct bootstrap *bootstrap, struct ranks missing);
/* Returns the error for a connection to `rank` that gave no message. errno has the cause. */
ferry_result bootstrap_fail_disconnected(const struct bootstrap *bootstrap, int rank);

/* The ports at which Ferry may listen for other hosts, as FERRY_PORTS gives them. */
#pragma once

#include "base/error.h"

/* Calls `try_port` for one port after another, while it returns false with errno at EADDRINUSE.
 * Without a range, the only port is 0, which leaves the choice to the kernel. */
ferry_result ports_find_free(bool (*try_port)(void *context, int port), void *context);
/* Gives the range's first port, which ports_find_free leaves out, or 0 without a range. */
ferry_result ports_set_aside(int *port);

/* What the ranks build once they have joined the bootstrap: an arena on each host, and the
 * connections between hosts. */
#pragma once

#include "comm/comm.h"

/* The result may differ by rank, so bootstrap_finish must follow. */
ferry_result comm_set_up(ferry_comm *comm, struct bootstrap *bootstrap);

/* Builds a communicator's parts, and takes them down. */
#pragma once

#include "comm/comm.h"

/* Does all that can fail, so that nothing is left to fail once this rank has met the others. */
ferry_result comm_create_parts(ferry_comm *comm, const ferry_config *config,
                               const struct rank_map *rank_map, int rank);
/* Call this once the arena and the network have been set up. */
void comm_open_parts(ferry_comm *comm);
/* Drains, departs and gives the devices back. Returns the communicator's failure, if any. If a
 * device has not finished, this leaks a reference, as the device may still write to the arena. */
ferry_result comm_close_parts(ferry_comm *comm);
/* Frees whichever parts exist. */
void comm_free_parts(ferry_comm *comm);

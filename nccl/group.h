/* Groups. Ferry's own group collects the calls, and this adds what NCCL's groups also put off. */
#pragma once

#include "comm.h"

/* Returns `result`. The end of an open group will repeat its first failure. */
ncclResult_t nccl_group_note(ncclResult_t result);
/* Ends a creation that has begun, now or at the end of the open group. If a blocking one fails,
 * `*destination` becomes NULL. */
ncclResult_t nccl_group_finish_creation(const char *name, ncclComm_t comm, ncclComm_t *destination);

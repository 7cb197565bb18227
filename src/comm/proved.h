/* What a communicator holds of kernels that need a proof, from that until it closes. */
#pragma once

#include "comm/comm.h"

/* Loads the kernels. The result must be freed or adopted, even after a failure. */
ferry_result proved_create(const ferry_comm *comm, ferry_device *device,
                           struct proved_kernels **kernels);
/* `kernels` may be NULL. */
void proved_free(struct proved_kernels *kernels);
/* Moves the communicator's kernel channels into the mailboxes, and lets its calls use them. The
 * communicator must be among those of kernel_teardown.h, and stays there until it closes. */
void proved_adopt(ferry_comm *comm, struct proved_kernels *kernels, bool serves_eager_calls);
/* Comes when the communicator's kernels have all ended. */
void proved_close(ferry_comm *comm);

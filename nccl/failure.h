/* What happens when a communicator fails with calls in flight. These are functions for
 * ferry_config, whose context is the ncclComm_t. */
#pragma once

#include "comm.h"

void nccl_on_error(void *context, ferry_result result, const char *message);
bool nccl_holds_streams(void *context);

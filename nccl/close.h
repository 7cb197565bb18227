/* The process's open communicators, and how they end. */
#pragma once

#include "comm.h"

/* Comes once `ferry` is set. */
void nccl_add_open(ncclComm_t comm);
/* Gives up the program's reference, and returns true, unless another thread has done that. */
bool nccl_close_comm(ncclComm_t comm);
/* Ends the calls in flight, and all later ones, but keeps the handle. */
void nccl_revoke(ncclComm_t comm);

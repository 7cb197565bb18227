/* All that the layer needs of CUDA beyond ferry.h. The tests put the software device behind it. */
#pragma once

#include "errors.h"

/* Gives the card that cudaSetDevice has chosen for this thread. */
ncclResult_t nccl_current_card(const char *name, int *card);
/* The device stays open until the process ends. */
ncclResult_t nccl_open_card(const char *name, int card, ferry_device **device);

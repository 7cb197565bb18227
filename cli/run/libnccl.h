/* Gives Ferry's libnccl.so.2 to the programs of a job that call NCCL directly. */
#pragma once

#include "machine/machine.h"

#include <limits.h>

ferry_result libnccl_find(char path[PATH_MAX]);

/* Sets the job's variables as FERRY_LIBNCCL and FERRY_REPLACE ask. Fails only if the former is
 * "on". Otherwise the job may never call NCCL, so it gets a warning. */
ferry_result libnccl_prepare(const struct machine *machine, const struct settings *settings);

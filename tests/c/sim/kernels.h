/* Ferry's kernels, compiled for the CPU. */
#pragma once

#include "command.h"
#include "device/kernel_ops.h"

/* Returns a command that owns a copy of the parameters. */
struct command kernel_command(const struct kernel_launch *launch);

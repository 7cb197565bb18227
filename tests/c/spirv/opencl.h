/* Runs a SPIR-V module on a CPU's OpenCL runtime, whose kernels reach all of the process's memory.
 * A process that has called this must not fork. */
#pragma once

#include "device/kernel_ops.h"

/* Compiles the module, which takes seconds, into a file that opencl_open loads. */
void opencl_compile(const char *runtime, const char *module, const char *binary);
void opencl_open(const char *runtime, const char *binary);

/* Queues all parts of the launch, and does not wait for them. */
void opencl_launch(const struct kernel_launch *launch);
void opencl_finish(void);

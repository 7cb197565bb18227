/* Runs a kernel with a thread for each lane of each block. These are the functions of a target,
 * as src/device/kernels/ptx.h describes them. */
#pragma once

#include "cpu_target.h"

typedef void kernel_entry(const void *parameters, struct kernel_scratch *scratch);

/* Returns when all blocks have ended, or have stopped because the card broke. */
void lanes_run(kernel_entry *entry, const void *parameters, int blocks, uint64_t seed);

uint32_t lane_index(void);
uint32_t lane_count(void);
uint64_t device_clock(void);

/* Runs a kernel with a thread for each lane of each block. These are the functions of a target,
 * as src/device/kernels/ptx.h describes them. */
#pragma once

#include "base/numbers.h"
#include "plan/kernel_protocol.h"

typedef void kernel_entry(const void *parameters, struct kernel_scratch *scratch);

/* Returns when all blocks have ended, or have stopped because the card broke. */
void lanes_run(kernel_entry *entry, const void *parameters, int blocks, uint64_t seed);

typedef uint64_t unit __attribute__((vector_size(KERNEL_UNIT_BYTES)));

uint32_t lane_index(void);
uint32_t lane_count(void);
uint32_t block_index(void);
uint32_t block_count(void);
uint64_t load_word(uint64_t address);
void store_word(uint64_t address, uint64_t word);
unit load_unit(uint64_t address);
void store_unit(uint64_t address, unit value);
bool any_lane(bool condition);
void fence_host(void);
void fence_device(void);
uint64_t increment(uint64_t address);
bool back_off(uint32_t polls);
uint64_t device_clock(void);
void trap(void);

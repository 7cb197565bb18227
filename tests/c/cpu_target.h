/* What the kernels' targets on the CPU have in common. ptx.h says what each name means. */
#pragma once

#include "base/numbers.h" /* first, as it has parameters named `unit` */
#include "plan/kernel_protocol.h"

#define INLINE static inline
#define LOCAL

typedef uint64_t unit __attribute__((vector_size(KERNEL_UNIT_BYTES)));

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
void trap(void);

/* A target for the kernels' source in which a block has one lane. A test defines those of
 * cpu_target.h's functions that the source which it runs calls. */
#pragma once

#include "cpu_target.h"

#define DEVICE(type, address) ((type *)(uintptr_t)(address))

INLINE uint32_t lane_index(void) {
    return 0;
}

INLINE uint32_t lane_count(void) {
    return 1;
}

INLINE uint64_t device_clock(void) {
    return 0;
}

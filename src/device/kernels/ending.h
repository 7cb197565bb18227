/* Finds the lane that says that an eager launch has ended.
 *
 * All lanes call announces_end after their block's last barrier. It returns true on one lane of one
 * block, once the output of all blocks is in place. */
#pragma once

#include "spin.h"

#ifndef HAS_NO_ATOMICS

INLINE bool announces_end(uint64_t state, uint64_t round) {
    uint64_t count = FIELD(state, kernel_state, blocks_ended);
    (void)round;
    if (lane_index() != lane_count() - 1)
        return false;
    fence_device();
    if (block_count() > 1) {
        if (increment(count) < block_count())
            return false;
        *DEVICE(uint64_t, count) = 0;
        fence_device();
    }
    return true;
}

#else

/* The last block waits for the others. It starts last, so it keeps none of them from starting, and
 * their own waits all end. */
INLINE bool announces_end(uint64_t state, uint64_t round) {
    uint64_t words = FIELD(state, kernel_state, ended_in);
    bool is_last_block = block_index() == block_count() - 1;
    FOR_LANES (other, is_last_block ? block_index() : 0) {
        uint32_t polls = 0;
        while (load_word(words + other * sizeof round) != round)
            back_off(++polls);
    }
    barrier_of_block();
    if (lane_index() != lane_count() - 1)
        return false;
    fence_device();
    if (!is_last_block)
        store_word(words + block_index() * sizeof round, round);
    return is_last_block;
}

#endif

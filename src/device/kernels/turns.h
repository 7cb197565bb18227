/* Guards the replays on a device that has no chains, and whose host cannot stop a stream.
 *
 * Nothing there keeps two graphs from running at once, so each captured launch has a number, its
 * turn, and marks the channel with it. A launch that finds another mark makes the device give up,
 * as a wait does that reaches its limit. From then on outputs get all bits set, which is NaN, and
 * so do those of a replay that the host aborts. */
#pragma once

#include "spin.h"

/* `mark` is a word of the kernel's state. */
INLINE void check_turn(uint64_t mark, uint32_t turn, uint64_t report, struct spin_limit limit) {
    uint64_t seen = load_word(mark);
    if (seen && seen != turn)
        give_up(report, limit, KERNEL_OUT_OF_TURN);
}

/* Two launches that begin at the same moment see no mark, but then one loses its own. */
INLINE void end_turn(uint64_t mark, uint32_t turn, uint64_t report, struct spin_limit limit) {
    if (load_word(mark) != turn)
        give_up(report, limit, KERNEL_OUT_OF_TURN);
    store_word(mark, 0);
}

/* All lanes call this, and get the same answer. */
INLINE bool has_given_up(struct spin_limit limit) {
    return limit.ms && any_lane(!lane_index() && load_word(limit_word_of(limit)));
}

/* Poisons the slices of 2 to the power `shift` bytes at `first`, `first` + `stride` and so on. */
INLINE void poison(uint64_t output, uint64_t bytes, uint64_t first, uint64_t stride,
                   uint32_t shift) {
    ROLLED
    for (uint64_t offset = first; offset < bytes; offset += stride) {
        ROLLED
        FOR_LANES (at, 1U << shift)
            if (offset + at < bytes)
                *DEVICE(uint8_t, output + offset + at) = 0xff;
    }
}

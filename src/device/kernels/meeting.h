/* The kernel between two launches of a stepped op. It has one block, which posts the step before
 * for all blocks and waits until the other ranks have done so. A launch's stores have landed when
 * it ends, so the data needs neither tags nor a fence. */
#pragma once

#include "collective.h"

INLINE void run_meeting(const struct kernel_collective *launch,
                        LOCAL struct kernel_scratch *scratch) {
    if (launch->turn && !is_owner(launch->state, launch->owner))
        return;
    struct block block = block_of(launch, scratch);
    uint64_t has_failed = look_for_failure(mailbox_of(&block, launch->rank), 0, limit_of(launch));
    bool gave_up = load_word(gave_up_word_of(launch));
    check_owner(launch->state, launch->owner);
    if (gave_up)
        return;
    if (pass_unless_failed(block_spin(&block), launch->rank, has_failed)) {
        post_step(&block);
        block.step++;
        block.tile += launch->blocks;
        if (await_ranks(&block))
            return;
    }
    if (!lane_index())
        store_word(gave_up_word_of(launch), block.round);
}

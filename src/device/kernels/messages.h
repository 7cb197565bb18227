/* The kernel for captured sends and receives. Each end of a channel has blocks of its own, so no
 * message waits for one on another channel. A block works with the same block of its peer, through
 * a ring of slots that goes on from one launch to the next. The data always has tags. */
#pragma once

#include "slices.h"
#include "turns.h"

struct end_block {
    const struct kernel_end *end;
    const struct kernel_message *message;
    uint32_t index, blocks;
    uint64_t round; /* the message's */
    uint64_t steps; /* that this block has ever made */
    struct spin_limit limit;
};

INLINE uint64_t report_of(const struct kernel_end *end) {
    return end->sends ? FIELD(end->pair, kernel_pair, sender)
                      : FIELD(end->pair, kernel_pair, receiver);
}

INLINE struct spin end_spin(const struct end_block *block) {
    return spin_begin(report_of(block->end), block->index, block->round, (uint32_t)block->steps,
                      block->limit);
}

INLINE uint64_t key_word_of(const struct end_block *block) {
    return FIELD(block->end->pair, kernel_pair, keys) +
           (block->steps % KERNEL_PAIR_DEPTH * KERNEL_MAX_PAIR_BLOCKS + block->index) *
               sizeof(struct kernel_line);
}

INLINE uint64_t received_word_of(const struct end_block *block) {
    return FIELD(block->end->pair, kernel_pair, received) +
           block->index * sizeof(struct kernel_line);
}

/* The key also covers the message's number, as a block takes no part in short messages. */
INLINE uint64_t message_key(const struct end_block *block) {
    return key_in_round(block->message->key ^ (kernel_mix(block->round) & KERNEL_DIGEST_MASK),
                        KERNEL_FIRST_ROUND + block->steps);
}

INLINE struct place message_place(const struct end_block *block) {
    uint64_t slot = block->steps % KERNEL_PAIR_DEPTH * block->blocks + block->index;
    return (struct place){block->end->pair + sizeof(struct kernel_pair) +
                              slot * sizeof(struct kernel_slot),
                          0, TAGS, kernel_mix(block->steps + 1)};
}

INLINE uint32_t poll_peer(const struct end_block *block) {
    fence_loads();
    if (!block->end->sends)
        return compare_keys(load_word(key_word_of(block)), message_key(block));
    bool has_room = block->steps - load_word(received_word_of(block)) < KERNEL_PAIR_DEPTH;
    return has_room ? 0 : KERNEL_AWAITS_PEER;
}

/* Waits for a free slot, or for a full one. Returns false if the wait was aborted. */
INLINE bool await_peer(const struct end_block *block) {
    struct spin spin = end_spin(block);
    bool goes_on = true;
    uint32_t reason;
    while (!lane_index() && goes_on && (reason = poll_peer(block)))
        goes_on = spin_again(&spin, block->end->peer, (enum kernel_stall)reason);
    if (goes_on)
        spin_end(&spin);
    return !any_lane(!goes_on);
}

INLINE void send_slice(const struct end_block *block, uint64_t offset, uint32_t bytes) {
    uint32_t shift = (uint32_t)block->message->slice_shift;
    FOR_LANES (index, 1U << strand_shift_of(shift)) {
        struct strand strand;
        if (!strand_begin(&strand, index, shift, bytes))
            continue;
        read_user(&strand, block->message->buffer + offset);
        write_slot(&strand, message_place(block));
    }
    barrier_of_block();
    if (!lane_index())
        store_word(key_word_of(block), message_key(block));
}

/* Returns false if the wait was aborted. */
INLINE bool receive_slice(const struct end_block *block, uint64_t offset, uint32_t bytes) {
    uint32_t shift = (uint32_t)block->message->slice_shift;
    struct spin spin = end_spin(block);
    enum verdict verdict;
    do {
        uint32_t missed = NOBODY;
        FOR_LANES (index, 1U << strand_shift_of(shift)) {
            struct strand strand;
            if (!strand_begin(&strand, index, shift, bytes))
                continue;
            if (!read_slot(&strand, message_place(block), 1))
                write_user(&strand, block->message->buffer + offset, (struct covers){0, 0, 0});
            else
                missed = block->end->peer;
        }
        verdict = judge_reads(&spin, missed);
    } while (verdict == READ_AGAIN);
    if (verdict == HAS_ARRIVED && !lane_index())
        store_word(received_word_of(block), block->steps + 1);
    return verdict == HAS_ARRIVED;
}

/* Even an empty message has one slice, whose key is compared. Returns false after an abort. */
INLINE bool run_message(struct end_block *block) {
    const struct kernel_message *message = block->message;
    uint32_t shift = (uint32_t)message->slice_shift;
    for (uint64_t offset = (uint64_t)block->index << shift; !offset || offset < message->bytes;
         offset += (uint64_t)block->blocks << shift, block->steps++) {
        uint32_t bytes = slice_bytes_at(message->bytes, offset, shift);
        uint64_t has_failed =
            offset >> shift == block->index
                ? look_for_failure(report_of(block->end), block->index, block->limit)
                : 0;
        if (!await_peer(block) ||
            !pass_unless_failed(end_spin(block), block->end->peer, has_failed))
            return false;
        if (block->end->sends)
            send_slice(block, offset, bytes);
        else if (!receive_slice(block, offset, bytes))
            return false;
    }
    return true;
}

INLINE void poison_messages(const struct kernel_messages *launch, const struct kernel_end *end,
                            uint32_t index) {
    ROLLED
    for (uint32_t at = 0; !end->sends && at < end->count; at++) {
        const struct kernel_message *message = &launch->messages[end->first + at];
        uint32_t shift = (uint32_t)message->slice_shift;
        poison(message->buffer, message->bytes, (uint64_t)index << shift,
               (uint64_t)launch->blocks << shift, shift);
    }
}

INLINE void run_messages(const struct kernel_messages *launch) {
    const struct kernel_end *end = &launch->ends[block_index() / launch->blocks];
    uint32_t index = block_index() % launch->blocks;
    uint32_t place = (end->peer * 2U + end->sends) * KERNEL_MAX_PAIR_BLOCKS + index;
    uint64_t counts =
        FIELD(launch->state, kernel_state, ends) + place * sizeof(struct kernel_pair_counts);
    uint64_t mark = FIELD(launch->state, kernel_state, end_turns) + place * sizeof(uint64_t);
    struct spin_limit limit = {launch->state, launch->spin_limit_ms};
    if (launch->turn && !is_owner(launch->state, launch->owner)) {
        poison_messages(launch, end, index);
        return;
    }
    check_owner(launch->state, launch->owner);
    if (launch->turn && !lane_index()) {
        check_turn(mark, launch->turn, report_of(end), limit);
        store_word(mark, launch->turn);
    }
    if (launch->turn)
        barrier_of_block();
    struct kernel_pair_counts before = *DEVICE(struct kernel_pair_counts, counts);
    struct end_block block = {
        end, 0, index, launch->blocks, KERNEL_FIRST_ROUND + before.messages, before.steps, limit};
    uint32_t done = 0;
    for (; done < end->count; done++, block.round++) {
        block.message = &launch->messages[end->first + done];
        if (!index)
            log_begin(report_of(end), block.round, block.message->record);
        if (!index && !lane_index())
            store_word(FIELD(report_of(end), kernel_report, begun), block.round);
        if (!run_message(&block))
            break;
        if (!index && !lane_index())
            log_end(report_of(end), block.round);
    }
    barrier_of_block();
    if (launch->turn && !lane_index())
        end_turn(mark, launch->turn, report_of(end), limit);
    if (has_given_up(limit) || (launch->turn && done < end->count))
        poison_messages(launch, end, index);
    if (!lane_index())
        *DEVICE(struct kernel_pair_counts, counts) =
            (struct kernel_pair_counts){before.messages + end->count, block.steps};
}

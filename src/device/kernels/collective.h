/* The kernel for collectives. A block works only with the same block of the other ranks, in steps:
 *
 *   1. It stores its next tile in a slot.
 *   2. It waits until the other ranks have posted the step before.
 *   3. It fetches their previous tiles, and copies or reduces them. If the op is sharded, it stores
 *      the result too, and fetches the others' results of the tile before that.
 *   4. It posts the step.
 *
 * A posted step thus also says which slots the block has finished reading. Rounds alternate between
 * two sets of slots, and no round ends before all ranks have begun it.
 *
 * A stepped op has a launch for parts 1 and 3 of each step. meeting.h does the rest in between. */
#pragma once

#include "arithmetic.h"
#include "ending.h"
#include "slices.h"
#include "turns.h"

struct block {
    const struct kernel_collective *launch;
    LOCAL struct kernel_scratch *scratch;
    uint64_t round;
    uint32_t step;
    uint64_t tile; /* the one that this step stores */
};

INLINE bool has_flag(const struct block *block, enum kernel_flag flag) {
    return block->launch->flags & flag;
}

INLINE uint64_t mailbox_of(const struct block *block, uint32_t rank) {
    return block->launch->mailboxes + (uint64_t)rank * block->launch->mailbox_stride;
}

INLINE uint64_t signal_of(const struct block *block, uint32_t writer, uint32_t reader) {
    uint32_t line = (uint32_t)block->round % 2 * KERNEL_MAX_BLOCKS +
                    (FOR_ARC(block->launch->last_step) ? 0 : block_index());
    return FIELD(mailbox_of(block, writer), kernel_mailbox, signals) +
           (line * KERNEL_MAX_RANKS + reader) * sizeof(struct kernel_signal);
}

/* It is never 0, which a factor that was never posted would match. A signal has only one parity. */
INLINE uint64_t factor_stamp(const struct block *block) {
    return (block->round | 1) << 32;
}

INLINE struct spin_limit limit_of(const struct kernel_collective *launch) {
    return (struct spin_limit){launch->state, FOR_ARC(launch->spin_limit_ms)};
}

INLINE struct spin block_spin(const struct block *block) {
    return spin_begin(mailbox_of(block, block->launch->rank), block_index(), block->round,
                      block->step, limit_of(block->launch));
}

/* ---- Tiles, by how many steps ago they were stored ---- */

INLINE bool has_tile(const struct block *block, uint32_t age) {
    return block->step >= age &&
           block->tile - (uint64_t)age * block->launch->blocks < block->launch->tiles;
}

INLINE uint64_t tile_offset(const struct block *block, uint32_t age) {
    return (block->tile - (uint64_t)age * block->launch->blocks) * block->launch->tile_stride;
}

/* Returns where `writer` has stored that tile's slice for `reader`. A sharded op's result has the
 * place that the writer's own slice would have. */
INLINE struct place place_of(const struct block *block, uint32_t age, uint32_t writer,
                             uint32_t reader) {
    const struct kernel_collective *launch = block->launch;
    uint32_t step = block->step - age;
    uint32_t slot =
        (step % KERNEL_DEPTH * 2 + (uint32_t)block->round % 2) * launch->blocks + block_index();
    return (struct place){mailbox_of(block, writer) + sizeof(struct kernel_mailbox) +
                              slot * sizeof(struct kernel_slot),
                          has_flag(block, KERNEL_SPLITS) ? reader << launch->slice_shift : 0,
                          launch->groups_tags                 ? GROUPED_TAGS
                          : has_flag(block, KERNEL_IS_FENCED) ? NO_TAGS
                                                              : TAGS,
                          kernel_mix(block->round << KERNEL_STEP_BITS | (step + 1))};
}

INLINE bool begin_strand(const struct block *block, struct strand *strand, uint32_t index,
                         uint64_t total, uint64_t offset) {
    uint32_t shift = block->launch->slice_shift;
    return strand_begin(strand, index, shift, slice_bytes_at(total, offset, shift));
}

/* The lanes take the strands of several slices side by side. */
#define FOR_STRANDS(index, slices, block)                                                          \
    FOR_LANES (index, (uint32_t)(slices) << strand_shift_of((block)->launch->slice_shift))

INLINE uint32_t slice_of(const struct block *block, uint32_t index) {
    return index >> strand_shift_of(block->launch->slice_shift);
}

/* Counts from the next rank on, so that this rank comes last. */
INLINE uint32_t peer_of(const struct block *block, uint32_t index) {
    uint32_t peer = block->launch->rank + 1 + slice_of(block, index);
    return peer < block->launch->size ? peer : peer - block->launch->size;
}

INLINE struct covers covers_of(const struct block *block, uint32_t sender) {
    return (struct covers){block->launch->peers, sender + 1,
                           has_flag(block, KERNEL_OVERLAPS) ? block->launch->size : 0};
}

/* ---- Grouped tags ---- */

enum share { STORED, OPERANDS, OUTPUTS };

/* Returns whether a strand that gave that result must be read again. */
INLINE bool note_share(const struct block *block, enum share share, uint32_t index, uint64_t tag) {
    if (block->launch->groups_tags)
        block->scratch->shares[share][index] = tag;
    return tag && !block->launch->groups_tags;
}

INLINE uint32_t group_shift_of(const struct block *block) {
    return strand_shift_of(block->launch->slice_shift) - KERNEL_GROUP_SHIFT;
}

/* Groups are counted through all slices, as strands are. */
INLINE uint64_t sum_of_group(const struct block *block, enum share share, uint32_t group) {
    uint32_t shift = group_shift_of(block), slice = group >> shift;
    uint32_t first = (slice << KERNEL_GROUP_SHIFT << shift) + group - (slice << shift);
    uint64_t sum = 0;
    UNROLLED
    for (uint32_t member = 0; member < 1 << KERNEL_GROUP_SHIFT; member++)
        sum += block->scratch->shares[share][first + (member << shift)];
    return sum;
}

INLINE uint32_t stored_slices(const struct block *block) {
    return has_flag(block, KERNEL_SPLITS) ? block->launch->size - 1 : block->launch->size > 1;
}

/* Comes after a barrier. A sharded op's result is its last slice, and is of the tile before. */
INLINE void store_grouped_tags(const struct block *block) {
    uint32_t shift = group_shift_of(block), rank = block->launch->rank;
    FOR_LAST_LANES (group, (stored_slices(block) + has_flag(block, KERNEL_IS_SHARDED)) << shift) {
        uint32_t reader = peer_of(block, group << KERNEL_GROUP_SHIFT), age = reader == rank;
        if (has_tile(block, age))
            store_word(tag_address(place_of(block, age, rank, reader), group & ((1U << shift) - 1)),
                       sum_of_group(block, STORED, group));
    }
}

/* Comes after a barrier. */
INLINE void check_grouped_tags(const struct block *block, enum share share, uint32_t *missed) {
    FOR_LANES (group, (block->launch->size - 1U) << group_shift_of(block))
        if (sum_of_group(block, share, group))
            *missed = peer_of(block, group << KERNEL_GROUP_SHIFT);
}

/* ---- The parts of a step ---- */

INLINE void store_tile(const struct block *block) {
    const struct kernel_collective *launch = block->launch;
    uint64_t offset = tile_offset(block, 0);
    FOR_STRANDS (index, stored_slices(block), block) {
        uint32_t reader =
            has_flag(block, KERNEL_SPLITS) ? peer_of(block, index) : launch->common_peer;
        struct strand strand;
        uint64_t tag = 0;
        if (begin_strand(block, &strand, index, launch->peers[reader].send_bytes, offset)) {
            read_user(&strand, launch->peers[reader].send + offset);
            tag = write_slot(&strand, place_of(block, 0, launch->rank, reader));
        }
        note_share(block, STORED, index, tag);
    }
}

/* Returns whether the rank's factor has arrived. */
INLINE bool fetch_factor(const struct block *block, uint32_t rank) {
    fence_loads();
    unit halves =
        load_unit(FIELD(signal_of(block, rank, block->launch->rank), kernel_signal, factor));
    uint64_t low = halves[0] ^ factor_stamp(block), high = halves[1] ^ factor_stamp(block);
    block->scratch->factors[rank] = high << 32 | low;
    return !((low | high) >> 32);
}

/* Returns why this block must still wait for the rank, or 0. */
INLINE uint32_t poll_rank(const struct block *block, uint32_t rank) {
    const struct kernel_collective *launch = block->launch;
    uint64_t signal = signal_of(block, rank, launch->rank);
    if (block->tile - launch->blocks >= launch->peers[rank].tiles)
        return 0;
    fence_loads();
    unit seen = load_unit(signal);
    uint64_t steps = seen[0] - (block->round << KERNEL_STEP_BITS);
    if (steps >> KERNEL_STEP_BITS || steps < block->step)
        return KERNEL_AWAITS_PEER;
    uint32_t reason = compare_keys(seen[1], key_in_round(launch->peers[rank].key, block->round));
    if (reason || block->step > 1 || launch->op != KERNEL_PREMUL_SUM)
        return reason;
    return fetch_factor(block, rank) ? 0 : KERNEL_AWAITS_PEER;
}

/* One lane polls for each rank. Returns false if the wait was aborted. */
INLINE bool await_ranks(const struct block *block) {
    struct spin spin = block_spin(block);
    bool goes_on = true;
    FOR_LAST_LANES (rank, block->launch->size) {
        uint32_t reason;
        while (goes_on && rank != block->launch->rank && (reason = poll_rank(block, rank)))
            goes_on = spin_again(&spin, rank, (enum kernel_stall)reason);
        if (goes_on)
            spin_end(&spin);
        spin.published = 0;
    }
    return !any_lane(!goes_on);
}

/* The meeting before this launch has waited for the ranks, but scratch does not outlive it. */
INLINE void recall_factors(const struct block *block) {
    FOR_LAST_LANES (rank, block->launch->op == KERNEL_PREMUL_SUM ? block->launch->size : 0U)
        if (rank != block->launch->rank)
            fetch_factor(block, rank);
}

/* In place, another rank's block may overwrite this one's input, hence the barrier. */
INLINE void keep_own_slice(const struct block *block) {
    const struct kernel_peer *own = &block->launch->peers[block->launch->rank];
    uint64_t offset = tile_offset(block, 1);
    FOR_STRANDS (index, 1, block) {
        struct strand strand;
        if (!begin_strand(block, &strand, index, own->recv_bytes, offset))
            continue;
        read_user(&strand, own->send + offset);
        write_user(&strand, own->recv + offset, covers_of(block, block->launch->rank));
    }
    barrier_of_block();
}

INLINE void fetch_operands(const struct block *block, uint32_t reads, uint32_t *missed) {
    const struct kernel_collective *launch = block->launch;
    uint64_t offset = tile_offset(block, 1);
    FOR_STRANDS (index, launch->size, block) {
        uint32_t writer = peer_of(block, index);
        struct strand strand;
        uint64_t difference = 0;
        if (begin_strand(block, &strand, index, launch->reduced_bytes, offset)) {
            if (writer == launch->rank)
                read_user(&strand, launch->peers[writer].send + offset);
            else
                difference = read_slot(&strand, place_of(block, 1, writer, launch->rank), reads);
            write_scratch(&strand, block->scratch->slices + (writer << launch->slice_shift));
        }
        if (note_share(block, OPERANDS, index, difference))
            *missed = writer;
    }
}

/* Fetches what needs no arithmetic: the other ranks' blocks, or their results. What has not arrived
 * whole is written again after the next read. */
INLINE void fetch_outputs(const struct block *block, uint32_t age, uint32_t reads,
                          uint32_t *missed) {
    const struct kernel_collective *launch = block->launch;
    uint64_t offset = tile_offset(block, age);
    FOR_STRANDS (index, launch->size - 1, block) {
        uint32_t writer = peer_of(block, index);
        uint32_t reader = has_flag(block, KERNEL_IS_SHARDED) ? writer : launch->rank;
        struct strand strand;
        uint64_t difference = 0;
        if (begin_strand(block, &strand, index, launch->peers[writer].recv_bytes, offset)) {
            difference = read_slot(&strand, place_of(block, age, writer, reader), reads);
            write_user(&strand, launch->peers[writer].recv + offset, covers_of(block, writer));
        }
        if (note_share(block, OUTPUTS, index, difference))
            *missed = writer;
    }
}

INLINE void reduce_tile(const struct block *block) {
    const struct kernel_collective *launch = block->launch;
    const struct kernel_peer *own = &launch->peers[launch->rank];
    uint64_t offset = tile_offset(block, 1);
    uint32_t bytes = slice_bytes_at(launch->reduced_bytes, offset, launch->slice_shift);
    reduce_scratch((struct operands){block->scratch, launch->size, launch->slice_shift, bytes},
                   (enum kernel_type)launch->type, launch->element_shift,
                   (enum kernel_op)launch->op);
    barrier_of_block();
    FOR_STRANDS (index, 1, block) {
        struct strand strand;
        uint64_t tag = 0;
        if (strand_begin(&strand, index, launch->slice_shift, bytes)) {
            read_scratch(&strand, block->scratch->slices);
            if (has_flag(block, KERNEL_IS_SHARDED))
                tag = write_slot(&strand, place_of(block, 1, launch->rank, launch->rank));
            if (own->recv_bytes)
                write_user(&strand, own->recv + offset, (struct covers){launch->peers, 0, 0});
        }
        note_share(block, STORED,
                   (stored_slices(block) << strand_shift_of(launch->slice_shift)) + index, tag);
    }
}

/* Returns false if a wait was aborted. A small reduction reads while it waits for the flags, which
 * saves a trip to the host if the ranks come at about the same time. */
INLINE bool fetch_tiles(const struct block *block, uint32_t last_age) {
    bool reduces = has_flag(block, KERNEL_REDUCES) && has_tile(block, 1);
    bool copies = (!has_flag(block, KERNEL_REDUCES) || last_age > 1) && has_tile(block, last_age);
    uint32_t early_reads = block->launch->early_reads;
    if (FOR_ARC(block->launch->last_step))
        recall_factors(block);
    else if (!early_reads && !await_ranks(block))
        return false;
    if (has_flag(block, KERNEL_KEEPS_OWN))
        keep_own_slice(block);
    struct spin spin = block_spin(block);
    enum verdict verdict;
    do {
        uint32_t missed = NOBODY, reads = early_reads ? early_reads : 1;
        if (reduces)
            fetch_operands(block, reads, &missed);
        if (copies)
            fetch_outputs(block, last_age, reads, &missed);
        if (early_reads && !await_ranks(block))
            return false;
        early_reads = 0;
        if (block->launch->groups_tags) {
            barrier_of_block();
            if (reduces)
                check_grouped_tags(block, OPERANDS, &missed);
            if (copies)
                check_grouped_tags(block, OUTPUTS, &missed);
        }
        verdict = judge_reads(&spin, missed);
    } while (verdict == READ_AGAIN);
    if (verdict == HAS_ARRIVED && reduces)
        reduce_tile(block);
    return verdict == HAS_ARRIVED;
}

INLINE void post_factor(const struct block *block, uint32_t reader) {
    uint64_t factor = own_factor(block->launch);
    store_unit(FIELD(signal_of(block, block->launch->rank, reader), kernel_signal, factor),
               (unit){factor_stamp(block) | (uint32_t)factor, factor_stamp(block) | factor >> 32});
}

/* Comes after a barrier. Without the fence, a flag only hints that the data is worth reading. */
INLINE void post_step(const struct block *block) {
    const struct kernel_collective *launch = block->launch;
    uint64_t flag = block->round << KERNEL_STEP_BITS | (block->step + 1);
    if (launch->groups_tags) {
        store_grouped_tags(block);
        barrier_of_block(); /* the next step overwrites the shares */
    }
    FOR_LAST_LANES (reader, launch->size) {
        uint64_t signal = signal_of(block, launch->rank, reader);
        if (reader == launch->rank)
            continue;
        if (has_flag(block, KERNEL_IS_FENCED))
            fence_host();
        if (launch->op == KERNEL_PREMUL_SUM && !block->step && !FOR_ARC(launch->last_step))
            post_factor(block, reader);
        store_unit(signal, (unit){flag, key_in_round(launch->peers[reader].key, block->round)});
    }
}

/* Returns false if a wait was aborted. With no fence to spread them out, blocks would all store and
 * then all fetch, so every other block does those the other way round. */
INLINE bool run_steps(struct block *block, uint64_t has_failed) {
    uint32_t last_age = has_flag(block, KERNEL_IS_SHARDED) ? 2 : 1;
    bool stores_first = block_index() % 2 == 0 || has_flag(block, KERNEL_IS_FENCED);
    for (;;) {
        if ((stores_first || !block->step) && has_tile(block, 0))
            store_tile(block);
        if (block->step && !fetch_tiles(block, last_age))
            return false;
        if (!stores_first && block->step && has_tile(block, 0))
            store_tile(block);
        if (FOR_ARC(block->launch->last_step) ||
            (block->step >= last_age && !has_tile(block, last_age - 1)))
            return true;
        if (!pass_unless_failed(block_spin(block), block->launch->rank, has_failed))
            return false;
        post_step(block);
        block->step++;
        block->tile += block->launch->blocks;
    }
}

/* ---- A round's beginning and end ---- */

INLINE void begin_round(const struct block *block) {
    const struct kernel_collective *launch = block->launch;
    uint64_t report = mailbox_of(block, launch->rank), row = KERNEL_MAX_RANKS * sizeof(uint64_t);
    uint64_t lengths = FIELD(report, kernel_mailbox, lengths) + block->round % 2 * 2 * row;
    if (lane_index() == lane_count() - 1)
        store_word(FIELD(report, kernel_report, begun), block->round);
    FOR_LAST_LANES (
        reader, FOR_ARC(launch->last_step) && launch->op == KERNEL_PREMUL_SUM ? launch->size : 0U)
        post_factor(block, reader);
    if (!has_flag(block, KERNEL_IS_REPLAY))
        return;
    log_begin(report, block->round, launch->record);
    FOR_LAST_LANES (rank, has_flag(block, KERNEL_HAS_BLOCKS) ? launch->size : 0U) {
        store_word(lengths + rank * sizeof(uint64_t), launch->peers[rank].send_bytes);
        store_word(lengths + row + rank * sizeof(uint64_t), launch->peers[rank].recv_bytes);
    }
}

/* The first block also counts for the blocks that this launch lacks. */
INLINE void end_replay(const struct block *block) {
    uint64_t counts = FIELD(block->launch->state, kernel_state, replays);
    FOR_LANES (other, KERNEL_MAX_BLOCKS)
        if (other == block_index() || (!block_index() && other >= block_count()))
            DEVICE(uint64_t, counts)[other] = block->round + 1 - KERNEL_FIRST_ROUND;
    if (!block_index() && lane_index() == lane_count() - 1)
        log_end(mailbox_of(block, block->launch->rank), block->round);
}

/* Other streams and the host take `ended` to mean that the output is in place. */
INLINE void end_eager_launch(const struct block *block) {
    if (announces_end(block->launch->state, block->round))
        store_word(FIELD(mailbox_of(block, block->launch->rank), kernel_report, ended),
                   block->round);
}

INLINE uint64_t gave_up_word_of(const struct kernel_collective *launch) {
    return FIELD(launch->state, kernel_state, gave_up_in) +
           (launch->flags & KERNEL_IS_REPLAY ? sizeof(uint64_t) : 0);
}

INLINE struct block block_of(const struct kernel_collective *launch,
                             LOCAL struct kernel_scratch *scratch) {
    uint64_t counts = FIELD(launch->state, kernel_state, replays);
    uint64_t replays =
        launch->flags & KERNEL_IS_REPLAY ? DEVICE(uint64_t, counts)[block_index()] : 0;
    return (struct block){launch, scratch, launch->round + replays, FOR_ARC(launch->step),
                          block_index() + (uint64_t)FOR_ARC(launch->step) * launch->blocks};
}

INLINE uint64_t mark_of(const struct kernel_collective *launch, uint32_t block) {
    return FIELD(launch->state, kernel_state, turns) + block * sizeof(uint64_t);
}

INLINE void begin_turn(const struct kernel_collective *launch, uint64_t report) {
    FOR_LANES (other, KERNEL_MAX_BLOCKS)
        check_turn(mark_of(launch, other), launch->turn, report, limit_of(launch));
    barrier_of_block();
    if (!lane_index())
        store_word(mark_of(launch, block_index()), launch->turn);
}

INLINE void poison_outputs(const struct kernel_collective *launch) {
    ROLLED
    for (uint32_t rank = 0; rank < launch->size; rank++)
        poison(launch->peers[rank].recv, launch->peers[rank].recv_bytes,
               (uint64_t)block_index() * launch->tile_stride,
               (uint64_t)launch->blocks * launch->tile_stride, launch->slice_shift);
}

/* After an abort, later launches stay out of the slots, which a peer may still be reading. */
INLINE void run_collective(const struct kernel_collective *launch,
                           LOCAL struct kernel_scratch *scratch) {
    uint64_t report = launch->mailboxes + (uint64_t)launch->rank * launch->mailbox_stride;
    if (FOR_ARC(launch->turn) && !is_owner(launch->state, launch->owner)) {
        if (FOR_ARC(launch->step) == FOR_ARC(launch->last_step))
            poison_outputs(launch);
        return;
    }
    if (FOR_ARC(launch->turn) && !FOR_ARC(launch->step))
        begin_turn(launch, report);
    uint64_t has_failed =
        FOR_ARC(launch->last_step) ? 0 : look_for_failure(report, block_index(), limit_of(launch));
    struct block block = block_of(launch, scratch);
    uint64_t aborted_round = load_word(gave_up_word_of(launch));
    check_owner(launch->state, launch->owner);
    if (launch->op == KERNEL_PREMUL_SUM && !lane_index())
        scratch->factors[launch->rank] = own_factor(launch);
    bool is_out_of_turn = FOR_ARC(launch->turn) && has_given_up(limit_of(launch));
    if (!is_out_of_turn &&
        (!aborted_round || (aborted_round == block.round && !FOR_ARC(launch->last_step)))) {
        if (!block_index() && !block.step)
            begin_round(&block);
        if (!run_steps(&block, has_failed) && !lane_index())
            store_word(gave_up_word_of(launch), block.round);
    }
    if (FOR_ARC(launch->step) != FOR_ARC(launch->last_step))
        return;
    barrier_of_block();
    if (FOR_ARC(launch->turn) && !lane_index())
        end_turn(mark_of(launch, block_index()), launch->turn, report, limit_of(launch));
    if (has_given_up(limit_of(launch)) ||
        (FOR_ARC(launch->turn) && any_lane(!lane_index() && load_word(gave_up_word_of(launch))))) {
        poison_outputs(launch);
        barrier_of_block();
    }
    if (has_flag(&block, KERNEL_IS_REPLAY))
        end_replay(&block);
    else
        end_eager_launch(&block);
}

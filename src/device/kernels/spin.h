/* How a kernel waits, and what it tells its own host. A kernel publishes whom it waits for, and
 * spins until the host sets the abort bit. It gives up by itself only at the launch's limit. */
#pragma once

#include "plan/kernel_protocol.h"

/* A target may give hints, which keep arrays in registers and rare paths short. */
#ifndef UNROLLED
#define UNROLLED
#define ROLLED
#endif

/* A target may have a cheaper barrier than any_lane. */
#ifndef barrier_of_block
#define barrier_of_block() ((void)any_lane(false))
#endif

/* This comes before loads that look for something new, on a target whose loads need it. */
#ifndef fence_loads
#define fence_loads() ((void)0)
#endif

/* Reads a parameter that is 0 except in Arc's protocols. A target may have a form without them. */
#ifndef FOR_ARC
#define FOR_ARC(parameter) (parameter)
#endif

#define FIELD(address, type, field) ((address) + offsetof(struct type, field))
// NOLINTBEGIN(bugprone-macro-parentheses): the loops declare their variables
#define FOR_LANES(index, count)                                                                    \
    for (uint32_t index = lane_index(); index < (count); index += lane_count())
/* Gives the work to the block's last lanes, which are the least likely to have data to move. */
#define FOR_LAST_LANES(index, count)                                                               \
    for (uint32_t index = lane_count() - 1 - lane_index(); index < (count); index += lane_count())
// NOLINTEND(bugprone-macro-parentheses)

/* The last resort of a launch's waits. */
struct spin_limit {
    uint64_t state;
    uint32_t ms; /* 0 for none */
};

/* One lane's wait. */
struct spin {
    uint64_t report;
    uint32_t block; /* within its end of the channel */
    uint32_t stamp;
    uint32_t polls, tick;
    uint32_t published; /* a bit for each rank */
    struct spin_limit limit;
    uint32_t clock, waited; /* in units of a little over a millisecond */
};

INLINE struct spin spin_begin(uint64_t report, uint32_t block, uint64_t round, uint32_t step,
                              struct spin_limit limit) {
    return (struct spin){report, block, (uint32_t)round << 16 ^ step, .limit = limit};
}

INLINE uint64_t stall_word_of(const struct spin *spin, uint32_t rank) {
    return FIELD(spin->report, kernel_report, stalls) +
           (spin->block * KERNEL_MAX_RANKS + rank) * sizeof(uint64_t);
}

INLINE uint64_t limit_word_of(struct spin_limit limit) {
    return FIELD(limit.state, kernel_state, gave_up);
}

INLINE void give_up(uint64_t report, struct spin_limit limit, uint64_t why) {
    store_word(FIELD(report, kernel_report, gave_up), why);
    store_word(limit_word_of(limit), why);
}

/* A preempted lane may resume on a core with another clock, so a leap counts for nothing. Once one
 * wait has reached its limit, so have all others on the device. */
INLINE bool reaches_limit(struct spin *spin) {
    enum { UNIT_SHIFT = 20, LEAP = 1024 };
    uint32_t now = (uint32_t)(device_clock() >> UNIT_SHIFT);
    if (spin->clock && now - spin->clock < LEAP)
        spin->waited += now - spin->clock;
    spin->clock = now;
    uint64_t why = load_word(limit_word_of(spin->limit));
    if (spin->waited <= spin->limit.ms && !why)
        return false;
    give_up(spin->report, spin->limit, why ? why : KERNEL_AT_SPIN_LIMIT);
    return true;
}

/* Comes after a poll that has failed, and returns false if the wait is aborted. The tick that it
 * publishes was read before that poll. So the host can tell a rank that left without its last
 * signal from one whose last signal this block has merely not seen yet. */
INLINE bool spin_again(struct spin *spin, uint32_t rank, enum kernel_stall reason) {
    if (!back_off(++spin->polls))
        return true;
    store_word(stall_word_of(spin, rank), (uint64_t)spin->tick << KERNEL_STALL_TICK_SHIFT |
                                              (uint64_t)reason << KERNEL_STALL_REASON_SHIFT |
                                              spin->stamp);
    spin->published |= 1U << rank;
    uint64_t control = load_word(FIELD(spin->report, kernel_report, control));
    spin->tick = (uint32_t)(control >> 1);
    return !(control & KERNEL_ABORT) && !(spin->limit.ms && reaches_limit(spin));
}

INLINE void spin_end(const struct spin *spin) {
    for (uint32_t rank = 0; spin->published >> rank; rank++)
        if (spin->published >> rank & 1)
            store_word(stall_word_of(spin, rank), 0);
}

/* Returns nonzero on one lane if the communicator has failed. The caller can do other work before
 * it looks at the answer, which takes a trip to the host. A limit ends a wait before the host
 * knows, so it leaves word on the device. */
INLINE uint64_t look_for_failure(uint64_t report, uint32_t block, struct spin_limit limit) {
    uint64_t word = FIELD(report, kernel_report, has_failed) + block * sizeof(struct kernel_line);
    if (lane_index() != lane_count() - 1)
        return 0;
    return limit.ms && load_word(limit_word_of(limit)) ? 1 : load_word(word);
}

/* The block's barrier. After a failure it waits for the abort, and returns false. */
INLINE bool pass_unless_failed(struct spin spin, uint32_t rank, uint64_t has_failed) {
    while (has_failed && spin_again(&spin, rank, KERNEL_SEES_FAILURE))
        continue;
    return !any_lane(has_failed != 0);
}

/* ---- Keys ---- */

INLINE uint64_t key_in_round(uint64_t key, uint64_t round) {
    return key | round << KERNEL_KEY_ROUND_SHIFT;
}

/* Returns why a wait for that key must go on, or 0. */
INLINE uint32_t compare_keys(uint64_t seen, uint64_t wanted) {
    uint8_t seen_type = (uint8_t)(seen >> KERNEL_KEY_TYPE_SHIFT);
    uint8_t wanted_type = (uint8_t)(wanted >> KERNEL_KEY_TYPE_SHIFT);
    if ((seen ^ wanted) >> KERNEL_KEY_ROUND_SHIFT)
        return KERNEL_AWAITS_PEER;
    if ((seen ^ wanted) & KERNEL_DIGEST_MASK ||
        (seen_type && wanted_type && seen_type != wanted_type))
        return KERNEL_KEY_DIFFERS;
    return 0;
}

/* ---- The log ---- */

INLINE uint64_t log_entry_of(uint64_t report, uint64_t round) {
    return FIELD(report, kernel_report, log) +
           round % KERNEL_LOG_ENTRIES * sizeof(struct kernel_log_entry);
}

/* All lanes of a channel's first block call this, and share the entry's words. */
INLINE void log_begin(uint64_t report, uint64_t round, const uint64_t *record) {
    uint64_t entry = log_entry_of(report, round);
    FOR_LAST_LANES (word, KERNEL_RECORD_WORDS + 1) {
        uint64_t value = word < KERNEL_RECORD_WORDS ? record[word] : device_clock();
        store_word(FIELD(entry, kernel_log_entry, record) + word * sizeof(uint64_t), value);
        if (word == KERNEL_RECORD_WORDS)
            store_word(FIELD(entry, kernel_log_entry, seal), kernel_log_seal(round, record, value));
    }
}

INLINE void log_end(uint64_t report, uint64_t round) {
    store_word(FIELD(log_entry_of(report, round), kernel_log_entry, ended), device_clock());
    store_word(FIELD(report, kernel_report, ended), round);
}

INLINE bool is_owner(uint64_t state, uint64_t owner) {
    return *DEVICE(uint64_t, FIELD(state, kernel_state, owner)) == owner;
}

INLINE void check_owner(uint64_t state, uint64_t owner) {
    if (!is_owner(state, owner))
        trap();
}

/* Moves slices between the user's buffers, a block's scratch and the slots.
 *
 * A slice is cut into strands. A strand is the four units that one lane moves, and one tag covers.
 * Its units lie a quarter of the slice apart, so that neighbouring lanes touch neighbouring bytes.
 */
#pragma once

#include "spin.h"

struct strand {
    unit units[KERNEL_UNITS_A_TAG];
    uint32_t index, spacing;
    uint32_t bytes; /* of the whole slice, which may be cut short */
};

// NOLINTBEGIN(bugprone-macro-parentheses): the loop declares its variable
#define FOR_UNITS(which, strand)                                                                   \
    UNROLLED                                                                                       \
    for (uint32_t which = 0; which < KERNEL_UNITS_A_TAG; which++)                                  \
        if (unit_offset(strand, which) < (strand)->bytes)
// NOLINTEND(bugprone-macro-parentheses)

INLINE uint32_t strand_shift_of(uint32_t slice_shift) {
    return slice_shift - 6;
}

INLINE uint32_t unit_offset(const struct strand *strand, uint32_t which) {
    return which * strand->spacing + strand->index * KERNEL_UNIT_BYTES;
}

/* Returns how many of a block's `total` bytes lie in the slice at `offset`. */
INLINE uint32_t slice_bytes_at(uint64_t total, uint64_t offset, uint32_t slice_shift) {
    uint64_t left = total > offset ? total - offset : 0;
    return left >> slice_shift ? 1U << slice_shift : (uint32_t)left;
}

/* Returns false if the strand lies beyond the slice's end. */
INLINE bool strand_begin(struct strand *strand, uint32_t index, uint32_t slice_shift,
                         uint32_t bytes) {
    strand->index = index & ((1U << strand_shift_of(slice_shift)) - 1);
    strand->spacing = (1U << slice_shift) / KERNEL_UNITS_A_TAG;
    strand->bytes = bytes;
    UNROLLED
    for (uint32_t which = 0; which < KERNEL_UNITS_A_TAG; which++)
        strand->units[which] = (unit){0, 0};
    return unit_offset(strand, 0) < bytes;
}

/* ---- The user's buffers, which may have any alignment and length ---- */

INLINE bool is_whole_units(const struct strand *strand, uint64_t slice) {
    return (slice | strand->bytes) % KERNEL_UNIT_BYTES == 0;
}

INLINE uint64_t gather_bytes(uint64_t slice, uint32_t offset, uint32_t bytes) {
    uint64_t word = 0;
    ROLLED
    for (uint32_t at = 0; at < sizeof word && offset + at < bytes; at++)
        word |= (uint64_t)*DEVICE(uint8_t, slice + offset + at) << 8 * at;
    return word;
}

INLINE void read_user(struct strand *strand, uint64_t slice) {
    if (is_whole_units(strand, slice)) {
        FOR_UNITS (which, strand)
            strand->units[which] = *DEVICE(unit, slice + unit_offset(strand, which));
        return;
    }
    FOR_UNITS (which, strand)
        strand->units[which] =
            (unit){gather_bytes(slice, unit_offset(strand, which), strand->bytes),
                   gather_bytes(slice, unit_offset(strand, which) + 8, strand->bytes)};
}

/* The outputs that take precedence over the one that is being written. */
struct covers {
    const struct kernel_peer *peers;
    uint32_t first, end;
};

INLINE bool is_covered(struct covers covers, uint64_t address) {
    ROLLED
    for (uint32_t rank = covers.first; rank < covers.end; rank++)
        if (address - covers.peers[rank].recv < covers.peers[rank].recv_bytes)
            return true;
    return false;
}

INLINE void write_user(const struct strand *strand, uint64_t slice, struct covers covers) {
    if (is_whole_units(strand, slice) && covers.first >= covers.end) {
        FOR_UNITS (which, strand)
            *DEVICE(unit, slice + unit_offset(strand, which)) = strand->units[which];
        return;
    }
    FOR_UNITS (which, strand) {
        uint32_t offset = unit_offset(strand, which);
        uint64_t low = strand->units[which][0], high = strand->units[which][1];
        ROLLED
        for (uint32_t at = 0; at < KERNEL_UNIT_BYTES && offset + at < strand->bytes; at++)
            if (!is_covered(covers, slice + offset + at))
                *DEVICE(uint8_t, slice + offset + at) =
                    (uint8_t)((at < 8 ? low : high) >> at % 8 * 8);
    }
}

/* ---- Scratch ---- */

INLINE void read_scratch(struct strand *strand, LOCAL uint8_t *slice) {
    FOR_UNITS (which, strand)
        strand->units[which] = *(LOCAL unit *)(slice + unit_offset(strand, which));
}

INLINE void write_scratch(const struct strand *strand, LOCAL uint8_t *slice) {
    FOR_UNITS (which, strand)
        *(LOCAL unit *)(slice + unit_offset(strand, which)) = strand->units[which];
}

/* ---- Slots ---- */

/* A grouped tag is the sum of its strands' tags. That saves an eighth of the bytes on the link, but
 * only the whole block can compute or check it. A slice's group g has the strands g, g + the number
 * of groups, and so on. */
enum tagging { NO_TAGS, TAGS, GROUPED_TAGS };

/* A slice's place in a slot, and what its tags must vouch for. */
struct place {
    uint64_t slot;
    uint32_t offset;
    enum tagging tagging;
    uint64_t seed; /* differs each time that the place is written */
};

/* A strand that is stale or torn matches its tag with a chance of 1 in 2^64. */
INLINE uint64_t tag_of(const struct strand *strand, uint64_t seed) {
    uint64_t tag = 0;
    UNROLLED
    for (uint32_t which = 0; which < KERNEL_UNITS_A_TAG; which++)
        tag += kernel_mix(strand->units[which][0] + seed * (4 * which + 1)) +
               kernel_mix(strand->units[which][1] + seed * (4 * which + 3));
    return tag;
}

INLINE uint64_t tag_address(struct place place, uint32_t index) {
    return FIELD(place.slot, kernel_slot, tags) +
           (place.offset / KERNEL_TAGGED_BYTES + index) * sizeof(uint64_t);
}

/* Returns the strand's tag, which is left to the caller if tags are grouped. */
INLINE uint64_t write_slot(const struct strand *strand, struct place place) {
    FOR_UNITS (which, strand)
        store_unit(place.slot + place.offset + unit_offset(strand, which), strand->units[which]);
    if (place.tagging == NO_TAGS)
        return 0;
    uint64_t tag = tag_of(strand, place.seed);
    if (place.tagging == TAGS)
        store_word(tag_address(place, strand->index), tag);
    return tag;
}

/* Returns 0 if the strand has arrived whole, in one of that many reads. If tags are grouped, it is
 * the sum of the group's results that must be 0. The tag is loaded first, or the compiler would
 * wait for the data before it asks for the tag. */
INLINE uint64_t read_slot(struct strand *strand, struct place place, uint32_t reads) {
    bool has_tag = place.tagging == GROUPED_TAGS
                       ? unit_offset(strand, 0) < strand->spacing >> KERNEL_GROUP_SHIFT
                       : place.tagging == TAGS;
    uint64_t difference;
    do {
        fence_loads();
        uint64_t tag = has_tag ? load_word(tag_address(place, strand->index)) : 0;
        FOR_UNITS (which, strand)
            strand->units[which] =
                load_unit(place.slot + place.offset + unit_offset(strand, which));
        difference = place.tagging == NO_TAGS ? 0 : tag_of(strand, place.seed) - tag;
    } while (difference && --reads);
    return difference;
}

/* ---- Reading again ---- */

/* The rank whose data one lane has missed. */
enum { NOBODY = KERNEL_MAX_RANKS };

enum verdict { HAS_ARRIVED, READ_AGAIN, IS_ABORTED };

/* All lanes of the block call this after their reads, and get the same answer. */
INLINE enum verdict judge_reads(struct spin *spin, uint32_t missed) {
    if (!any_lane(missed != NOBODY)) {
        spin_end(spin);
        return HAS_ARRIVED;
    }
    bool is_aborted = missed != NOBODY && !spin_again(spin, missed, KERNEL_TAG_DIFFERS);
    return any_lane(is_aborted) ? IS_ABORTED : READ_AGAIN;
}

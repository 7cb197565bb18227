/* A channel is a ring of slots with its counters. A communicator has one for its collectives, in
 * which every rank has slots and counters, and two for the messages of each ordered pair. */
#pragma once

#include "shm/arena.h"

/* A range of the arena that a device pins, or the network registers, as a whole. */
struct region {
    char *base;
    size_t bytes;
};

static inline bool region_holds(struct region region, const void *address) {
    return (uintptr_t)address - (uintptr_t)region.base < region.bytes;
}

struct channel {
    counter *counters[COUNTER_COUNT]; /* rank 0's, or the pair's */
    size_t counter_stride;            /* from one rank's counter to the next rank's */
    uint32_t first_word;              /* the value of a counter at the count 0 */
    char *slots;
    size_t ring_stride;   /* from one local rank's slots to the next one's */
    struct region region; /* all that a device touches for this channel */
    struct pair *pair;    /* NULL for collectives */
};

struct channel channel_of_collectives(const struct arena *arena);
struct channel channel_of_pair(const struct arena *arena, int sender, int receiver,
                               enum channel_kind kind);

static inline counter *channel_counter(const struct channel *channel, enum counter_name name,
                                       int rank) {
    return (counter *)((char *)channel->counters[name] + channel->counter_stride * (size_t)rank);
}

static inline const char *channel_pair_slot(const struct channel *channel,
                                            const struct arena *arena, int64_t chunk) {
    return channel->slots + chunk % PAIR_SLOT_COUNT * arena->pair_slot_bytes;
}

/* Returns the value that a counter has at that count. */
static inline uint32_t channel_word(const struct channel *channel, int64_t count) {
    return channel->first_word + (uint32_t)count;
}

static inline bool channel_has_reached(const struct channel *channel, enum counter_name name,
                                       int rank, int64_t count) {
    return counter_reached(atomic_load(channel_counter(channel, name, rank)),
                           channel_word(channel, count));
}

/* Returns the lowest count of those ranks. All their counts must be within 2^31 of `near`. */
int64_t channel_lowest_count(const struct channel *channel, enum counter_name name,
                             const struct ranks *ranks, int64_t near);

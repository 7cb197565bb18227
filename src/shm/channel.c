#include "shm/channel.h"

struct channel channel_of_collectives(const struct arena *arena) {
    struct channel channel = {
        .counter_stride = sizeof *arena->blocks,
        .first_word = counter_word(0),
        .slots = arena->slots,
        .ring_stride = SLOT_COUNT * arena->slot_bytes,
        .region = {arena->base, (size_t)((char *)arena->headers - arena->base)},
    };
    for (int name = 0; name < COUNTER_COUNT; name++)
        channel.counters[name] = &arena->blocks->counters[name].word;
    return channel;
}

/* A pair's counters start at 0, so that a pair that is never used needs no memory. */
struct channel channel_of_pair(const struct arena *arena, int sender, int receiver,
                               enum channel_kind kind) {
    struct pair *pair = arena_pair(arena, sender, receiver, kind);
    char *slots = arena_pair_slots(arena, arena_pair_number(arena, sender, receiver, kind));
    return (struct channel){
        .counters = {[COUNTER_UP] = &pair->sent, [COUNTER_DOWN] = &pair->received},
        .slots = slots,
        .region = {slots, PAIR_SLOT_COUNT * arena->pair_slot_bytes},
        .pair = pair,
    };
}

int64_t channel_lowest_count(const struct channel *channel, enum counter_name name,
                             const struct ranks *ranks, int64_t near) {
    int32_t lowest = INT32_MAX;
    FOR_EACH_RANK (rank, *ranks) {
        uint32_t word = atomic_load(channel_counter(channel, name, rank));
        lowest = MIN(lowest, (int32_t)(word - channel_word(channel, near)));
    }
    return near + lowest;
}

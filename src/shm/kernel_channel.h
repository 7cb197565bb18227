/* The kernels' channels, as one rank sees them. Eager collectives have one, and replayed ones have
 * another, so the two never need an order between them. Captured messages have one for each pair.
 */
#pragma once

#include "plan/kernel_protocol.h"
#include "shm/channel.h"

/* The ends of the rank's pairs follow these two, in the order of kernel_state's. */
enum { KERNEL_EAGER, KERNEL_REPLAYS, KERNEL_FIRST_END, KERNEL_CHANNELS = 2 + KERNEL_ENDS };

static inline int kernel_end_channel(int peer, bool sends) {
    return KERNEL_FIRST_END + peer * 2 + sends;
}

static inline int kernel_end_peer(int channel) {
    return (channel - KERNEL_FIRST_END) / 2;
}

static inline bool kernel_end_sends(int channel) {
    return (channel - KERNEL_FIRST_END) % 2;
}

static inline struct region kernel_region(const struct arena *arena, int channel) {
    size_t size = (size_t)arena->size, bytes = size * arena->kernel_mailbox_bytes;
    if (channel < KERNEL_FIRST_END)
        return (struct region){arena->kernel_mailboxes + (size_t)channel * bytes, bytes};
    size_t own = (size_t)arena->rank, peer = (size_t)kernel_end_peer(channel);
    size_t pair = kernel_end_sends(channel) ? own * size + peer : peer * size + own;
    return (struct region){arena->kernel_pairs + pair * arena->kernel_pair_bytes,
                           arena->kernel_pair_bytes};
}

static inline struct kernel_mailbox *kernel_mailbox(const struct arena *arena, int channel,
                                                    int rank) {
    return (struct kernel_mailbox *)(kernel_region(arena, channel).base +
                                     (size_t)rank * arena->kernel_mailbox_bytes);
}

static inline struct kernel_pair *kernel_pair(const struct arena *arena, int channel) {
    return (struct kernel_pair *)kernel_region(arena, channel).base;
}

static inline struct kernel_report *kernel_own_report(const struct arena *arena, int channel) {
    if (channel < KERNEL_FIRST_END)
        return &kernel_mailbox(arena, channel, arena->rank)->report;
    struct kernel_pair *pair = kernel_pair(arena, channel);
    return kernel_end_sends(channel) ? &pair->sender : &pair->receiver;
}

static inline uint64_t kernel_load(const uint64_t *word) {
    return atomic_load((const _Atomic uint64_t *)word);
}

static inline void kernel_store(uint64_t *word, uint64_t value) {
    atomic_store((_Atomic uint64_t *)word, value);
}

/* A word that lands in halves is far ahead for a moment, when its low half wraps. */
static inline bool kernel_has_reached(uint64_t seen, uint64_t round) {
    return seen - round <= INT32_MAX;
}

/* A round's low half serves as a counter, which a GPU's queue can wait on. */
static inline counter *kernel_counter(struct kernel_line *line) {
    return (counter *)&line->word;
}

/* Point to point. matching.c decides which message a receive takes and in what order messages
 * enter a channel; channels.c moves the first transfer of each channel, chunk by chunk. */
#pragma once

#include "engine/task.h"
#include "wait/wait.h"

/* Small enough for the receiver to find a chunk still in cache. */
#define HOST_SLICE_BYTES (128 * KIB)

struct transfer {
    struct task task;
    bool sends;
    char *buffer;
    size_t bytes;
    ferry_dtype dtype;
    int peer; /* FERRY_ANY_RANK until a message is found */
    int tag;
    int *source;

    struct wait wait;
    struct transfer *next_receive;
    bool has_offer;
    uint32_t offer;
    bool granted;
    size_t slice_bytes; /* 0 until the first chunk */
    size_t chunks_moved;
    size_t chunks_forwarded; /* to a peer on another host */
    uint64_t last_sequence;  /* the ticket of the last of those */
};

/* The caller has filled in the first group of fields, and zeroed the others. */
ferry_result transfer_issue(struct transfer *transfer);

struct pair_end {
    struct task_list transfers;
    uint32_t chunks;
};

/* A tagged message that no receive has asked for yet. */
struct offer {
    struct offer *next;
    uint32_t number;
    int tag;
};

struct peer {
    struct pair_end out[CHANNEL_KINDS], in[CHANNEL_KINDS];
    struct task_list ungranted;      /* tagged sends */
    struct task_list unacknowledged; /* sends to another host that have left their channel */
    uint32_t offers_made, grants_seen;
    struct offer *offers;
    uint32_t offers_noted, grants_made;
};

struct transfers {
    int send_count;
    struct transfer *receives;  /* all of them, oldest first */
    struct task_list unmatched; /* receives that are in no channel yet */
    struct peer peers[FERRY_MAX_RANKS];
};

void transfers_add(struct endpoint *endpoint, struct transfer *transfer);
void transfers_advance(struct endpoint *endpoint);
/* Moves every transfer to `dropped`. */
void transfers_drop(struct transfers *transfers, struct task_list *dropped);
void transfers_free(struct transfers *transfers);
/* Once the other ranks can see that this one is leaving: of a sender and a receiver that leave at
 * the same time, at least one then reports. */
void transfers_report_unreceived(struct endpoint *endpoint);

/* For a transfer that is in no list of tasks any more. */
void transfer_finish(struct transfer *transfer, ferry_result result);
bool transfer_follows_overlap(const struct transfer *receive);
/* Whether the communicator is closing, and has only receives left. */
bool transfers_give_up_receives(const struct endpoint *endpoint);

void matching_advance(struct endpoint *endpoint);
void pipes_advance(struct endpoint *endpoint, int peer);

/* Posts a word of a channel for the peer at its other end, which first gets `bytes` at `data`. */
void pair_signal(struct endpoint *endpoint, int peer, void *data, size_t bytes, counter *word,
                 uint32_t value);

static inline enum channel_kind pair_kind_of(const struct transfer *transfer) {
    return transfer->tag ? CHANNEL_TAGGED : CHANNEL_PLAIN;
}

static inline struct pair *arena_pair(const struct arena *arena, int sender, int receiver,
                                      enum channel_kind kind) {
    return &arena->pairs[arena_pair_number(arena, sender, receiver, kind)];
}

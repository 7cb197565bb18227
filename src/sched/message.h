/* The run of a send or a receive. */
#pragma once

#include "sched/overlaps.h"
#include "wait/wait.h"

struct message {
    struct run run; /* its plan's peer is FERRY_ANY_RANK until such a receive is matched */
    char *buffer;

    /* The scheduler sets the rest. */
    struct overlap overlap;
    bool is_matched; /* a tagged receive that has its ready-to-send, but is held */
    /* These serve until the message enters its channel. */
    struct wait wait;
    TAILQ_ENTRY(message) unmatched;
    uint64_t posting_order;
};

static inline struct message *message_of_overlap(struct overlap *overlap) {
    return (void *)((char *)overlap - offsetof(struct message, overlap));
}

static inline bool message_is_send(const struct message *message) {
    return message->run.op.plan.descriptor.kind == KIND_SEND;
}

static inline enum channel_kind message_channel_kind(const struct message *message) {
    return message->run.op.plan.tag ? CHANNEL_TAGGED : CHANNEL_PLAIN;
}

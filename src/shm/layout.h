/* What lies in the arena. Each word has one writer, except for the failure and the doorbell.
 *
 * Each host has an arena of its own. A rank on another host has no slots in it, but has a block,
 * headers and channels, which the network keeps up to date. */
#pragma once

#include "base/cores.h"
#include "base/error.h"
#include "base/numbers.h"
#include "diag/recorder.h"
#include "plan/plan.h"

#include <stdatomic.h>

enum {
    SLOT_COUNT = 5,
    HEADER_COUNT = 16,
    HEADER_STRIDE = 8320, /* room for the block lengths of the most ranks */
    HEADER_FIXED_BYTES = 32,
    PAIR_SLOT_COUNT = 8,
    OFFER_COUNT = 16,
};

/* 32 bits, as that is what GPUs can wait on. Counters only grow, wrap, and compare cyclically. */
typedef _Atomic uint32_t counter;

static inline bool counter_reached(uint32_t seen, uint32_t wanted) {
    return (int32_t)(seen - wanted) >= 0;
}

/* The word that stands for a count. Starting just below the wrap makes every run cross it. */
static inline uint32_t counter_word(int64_t count) {
    return (uint32_t)count - 20U;
}

/* Two lines, as processors prefetch lines in pairs. */
#define OWN_LINE _Alignas(2 * CACHE_LINE)

struct padded_counter {
    OWN_LINE counter word;
};

struct arena_globals {
    OWN_LINE _Atomic uint32_t first_to_fail; /* its rank + 1 */
    OWN_LINE _Atomic uint32_t doorbell;
    _Atomic uint64_t slept_on; /* the ranks whose next post must ring the doorbell */
};

/* A stream-ordered GPU waits only on gates, which its own process opens. */
enum gate { GATE_UP, GATE_DOWN, GATE_DONE, GATE_COUNT };

/* A rank that is gone while still present has died. A deaf one is in destroy, with no receives. */
enum rank_state { RANK_ACTIVE, RANK_CLOSING, RANK_EXITING, RANK_LEFT };

/* What its process's other communicators have to say: "waits in another group, ...". */
struct cross_comm_note {
    int64_t good_until;
    char words[504];
};

enum { HOST_NAME_BYTES = 112 };

struct rank_block {
    struct padded_counter counters[COUNTER_COUNT];
    struct padded_counter gates[GATE_COUNT];
    int32_t pid;
    _Atomic uint32_t state;
    struct cores cores;
    char host[HOST_NAME_BYTES]; /* if there are several */
    _Atomic int64_t heard_at;   /* for a rank on another host: when its flight record last came */
    _Atomic int32_t failure;
    char failure_message[MESSAGE_BYTES];
    struct cross_comm_note note;
    OWN_LINE struct flight_record flight_record;
};

/* The flag, the descriptor and the first of the data share one cache line. */
struct header {
    counter sequence;
    uint32_t checksum; /* of the descriptor, under FERRY_VERIFY */
    _Alignas(8) unsigned char descriptor[HEADER_FIXED_BYTES - 8];
    _Alignas(8) unsigned char data[HEADER_STRIDE - HEADER_FIXED_BYTES];
};

/* Messages from one rank to another. Tagged ones have a channel of their own, so that a plain
 * message that nobody has asked for yet cannot block them. */
enum channel_kind { CHANNEL_PLAIN, CHANNEL_TAGGED, CHANNEL_KINDS };

struct message_header {
    uint64_t bytes;
    uint32_t slice_bytes;
    uint32_t dtype;
};

struct pair {
    OWN_LINE counter sent;                          /* chunks */
    struct message_header headers[PAIR_SLOT_COUNT]; /* by the slot of a message's first chunk */
    OWN_LINE counter taken;
    /* A tagged message is offered, and enters the channel once the receiver grants that offer. */
    OWN_LINE counter offered;
    int32_t offer_tags[OFFER_COUNT];
    OWN_LINE counter noted; /* offers */
    counter granted;
    uint32_t granted_offer;
};

/* Under FERRY_VERIFY, one for each cache line of the arena. */
struct checksum {
    uint32_t checksum;
    uint32_t writer;
};

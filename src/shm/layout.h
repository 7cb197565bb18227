/* The layout of the arena. Each word has one writer, except for those in struct arena_globals.
 *
 * Each host has an arena of its own. A rank on another host has no slots in it, but it has a rank
 * block, headers and pairs, which the network keeps up to date. */
#pragma once

#include "base/cores.h"
#include "base/error.h"
#include "base/numbers.h"
#include "plan/plan.h"
#include "shm/flight_record.h"

#include <stdatomic.h>

enum {
    SLOT_COUNT = 5,
    HEADER_COUNT = 16,
    HEADER_STRIDE = 8320, /* room for the block lengths of FERRY_MAX_RANKS */
    HEADER_FIXED_BYTES = 32,
    PAIR_SLOT_COUNT = 8,
    RTS_COUNT = 16,
};

/* Counters have 32 bits, which is what GPUs can wait on. They only grow, and compare cyclically. */
typedef _Atomic uint32_t counter;

static inline bool counter_reached(uint32_t seen, uint32_t wanted) {
    return (int32_t)(seen - wanted) >= 0;
}

/* Returns the word that stands for a count in a rank block. These words start just below the wrap,
 * so that every run of the tests crosses it. */
static inline uint32_t counter_word(int64_t count) {
    return (uint32_t)count - 20U;
}

/* Processors prefetch cache lines in pairs, so a word that is polled gets two. */
#define OWN_LINE _Alignas(2 * CACHE_LINE)

struct padded_counter {
    OWN_LINE counter word;
};

struct arena_globals {
    OWN_LINE _Atomic uint32_t first_to_fail; /* its rank + 1 */
    OWN_LINE _Atomic uint32_t doorbell;
    _Atomic uint64_t slept_on; /* the ranks whose next signal must ring the doorbell */
    /* Eager collectives from number -n on may take the kernel path. While this is n >= 0, those up
     * to n take the copy path. sched/path.c has the rules. */
    OWN_LINE _Atomic int64_t path_switch;
    /* For sched/vote.c: twice the latest collective that was voted on, plus 1 if it takes a kernel;
     * and the latest that does. */
    _Atomic int64_t latest_vote, latest_kernel;
    _Atomic uint32_t message_path; /* for FERRY_STREAM_MESSAGE; the first such call sets it */
    _Atomic int64_t long_wait;     /* the latest collective whose long wait a rank has told of */
};

/* In stream order a GPU waits only on gates, which are words that its own process writes. */
enum gate { GATE_UP, GATE_DOWN, GATE_DONE, GATE_COUNT };

/* A rank whose process ends in state ACTIVE has crashed. CLOSING means that it is in
 * ferry_comm_destroy and will receive nothing more. */
enum rank_state { RANK_ACTIVE, RANK_CLOSING, RANK_EXITING, RANK_LEFT };

/* What a rank is doing in another communicator, such as "waits in another group, ...". */
struct cross_comm_note {
    int64_t good_until;
    char words[504];
};

/* Whether a rank can take the kernel path for eager calls. The state is written last. */
struct kernel_offer {
    _Atomic uint32_t state;
    uint64_t process, card;
    _Atomic int64_t waits_in; /* the latest collective after which the rank could run the proof */
};

/* The latest collective for which a rank was willing to launch a kernel. The digest comes first. */
struct ballot {
    _Atomic int64_t sequence;
    _Atomic uint64_t digest;
};

/* Where a rank's device puts a collective's scalar, for that rank's own CPU. A device that has got
 * SLOT_COUNT + 1 chunks ahead has waited for a slot that the collective has freed. */
struct scalar_slot {
    uint64_t element;
    counter has_landed;
};

enum { HOST_NAME_BYTES = 112 };

struct rank_block {
    struct padded_counter counters[COUNTER_COUNT]; /* of the channel for collectives */
    struct padded_counter gates[GATE_COUNT];
    struct scalar_slot scalars[SLOT_COUNT + 1]; /* by the number of its first chunk */
    uint64_t pid_namespace;
    int32_t pid;
    _Atomic uint32_t state;
    struct cores cores;
    char host[HOST_NAME_BYTES]; /* empty on one host */
    _Atomic int64_t heard_at;   /* its latest heartbeat, if it is remote or in a container */
    _Atomic int32_t failure;
    char failure_message[MESSAGE_BYTES];
    struct cross_comm_note note;
    struct kernel_offer kernel_offer;
    OWN_LINE struct ballot ballot;
    OWN_LINE struct flight_record flight_record;
};

/* A collective's header. The sequence number is written last. It shares a cache line with the
 * descriptor and the first of the data, so a tiny collective costs one line a rank. */
struct header {
    counter sequence;
    uint32_t checksum; /* of the descriptor, under FERRY_VERIFY */
    _Alignas(8) unsigned char descriptor[HEADER_FIXED_BYTES - 8];
    _Alignas(8) unsigned char data[HEADER_STRIDE - HEADER_FIXED_BYTES];
};

/* Each ordered pair of ranks has two channels, so that a plain message which nobody has asked for
 * yet cannot block the tagged ones. */
enum channel_kind { CHANNEL_PLAIN, CHANNEL_TAGGED, CHANNEL_KINDS };

struct message_header {
    uint64_t bytes;
    uint32_t dtype;
    uint32_t sender_is_on_device;
};

/* The control words of one channel from one rank to another. */
struct pair {
    OWN_LINE counter sent; /* chunks */
    /* A message's header is at the slot of its first chunk. Headers lie beside `sent`, so that
     * fetching that word fetches them too. */
    struct message_header headers[PAIR_SLOT_COUNT];
    OWN_LINE counter received;
    /* The sender announces a tagged message with a ready-to-send (RTS). The message enters the
     * channel when the receiver answers with a clear-to-send (CTS). */
    OWN_LINE counter rts_sent;
    int32_t rts_tags[RTS_COUNT];
    OWN_LINE counter rts_received;
    counter cts_sent;
    uint32_t cts_rts; /* the number of the RTS that the latest CTS answers */
};

/* Under FERRY_VERIFY, each cache line of the arena has one of these. */
struct checksum {
    uint32_t checksum;
    uint32_t writer;
};

/* What the host and the kernels share: the layout of a kernel channel in the arena, and the
 * parameters of a launch. It is compiled as C and as OpenCL C. docs/kernels.md has the protocol. */
#pragma once

#ifdef __OPENCL_C_VERSION__
typedef unsigned char uint8_t;
typedef unsigned short uint16_t;
typedef unsigned uint32_t;
typedef unsigned long uint64_t;
typedef long int64_t;
#define offsetof __builtin_offsetof
#else
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#endif

enum {
    KERNEL_MAX_RANKS = 8,
    KERNEL_MAX_BLOCKS = 32,
    KERNEL_MAX_PAIR_BLOCKS = 8,
    KERNEL_SLOT_BYTES = 32768,
    KERNEL_UNIT_BYTES = 16, /* what a lane loads or stores at once */
    KERNEL_UNITS_A_TAG = 4,
    KERNEL_TAGGED_BYTES = KERNEL_UNITS_A_TAG * KERNEL_UNIT_BYTES,
    KERNEL_STRANDS = KERNEL_SLOT_BYTES / KERNEL_TAGGED_BYTES, /* in a slot */
    KERNEL_GROUP_SHIFT = 4, /* grouped tags each cover 2 to this power strands */
    KERNEL_DEPTH = 3,       /* the slots in a block's ring, for each parity of the round */
    KERNEL_PAIR_DEPTH = 8,
    KERNEL_LOG_ENTRIES = 1024,
    KERNEL_RECORD_WORDS = 6,
    KERNEL_MAX_MESSAGES = 20, /* in one launch */
    KERNEL_ENDS = 2 * KERNEL_MAX_RANKS,
};

/* A channel numbers its launches, or its messages, from here on. So every run of the tests crosses
 * the wrap of each field that holds a part of that number. */
#define KERNEL_FIRST_ROUND (((uint64_t)1 << 40) - 20)

/* A flag has the round in its high bits, and counts a block's finished steps in these low ones. */
enum { KERNEL_STEP_BITS = 24 };

/* A key has the round's lowest byte, then a type or 0 for any, and then a digest of the call. */
enum { KERNEL_KEY_ROUND_SHIFT = 56, KERNEL_KEY_TYPE_SHIFT = 48 };
#define KERNEL_DIGEST_MASK (((uint64_t)1 << KERNEL_KEY_TYPE_SHIFT) - 1)

/* A bijection in which every bit of the result depends on every bit of the argument. */
static inline uint64_t kernel_mix(uint64_t word) {
    word = (word ^ word >> 32) * 0x9e3779b97f4a7c15UL;
    word = (word ^ word >> 29) * 0xd1342543de82ef95UL;
    return word ^ word >> 32;
}

/* ---- In device memory ---- */

/* All zeros at first, but for `owner`. Each block keeps its own copy of a count, so that none can
 * change while another block has yet to read it. */
struct kernel_state {
    uint64_t owner; /* a launch that finds another number here has outlived its communicator */
    uint64_t gave_up_in[2]; /* the round in which an eager launch, or a replay, was aborted */
    uint64_t blocks_ended;  /* of the eager launch that is running */
    uint64_t replays[KERNEL_MAX_BLOCKS];
    /* The turn of the launch that each block of a channel is running, or 0. */
    uint64_t turns[KERNEL_MAX_BLOCKS], end_turns[KERNEL_ENDS][KERNEL_MAX_PAIR_BLOCKS];
    struct kernel_pair_counts {
        uint64_t messages, steps;
    } ends[KERNEL_ENDS][KERNEL_MAX_PAIR_BLOCKS];
    uint64_t gave_up; /* why a kernel on any channel has given up by itself, or 0 */
    uint64_t ended_in[KERNEL_MAX_BLOCKS]; /* replaces `blocks_ended` where there are no atomics */
};

/* ---- In the arena. Each word has one writer, and is only ever loaded or stored whole. ---- */

/* A GPU reads one cache line of host memory only once at a time, and each read takes over a
 * microsecond. So no two blocks poll the same line. */
struct kernel_line {
    uint64_t word, unused[15];
};

struct kernel_slot {
    uint8_t data[KERNEL_SLOT_BYTES];
    uint64_t tags[KERNEL_STRANDS];
};

/* A control word holds the watchdog's tick above this bit, which ends every wait. */
enum { KERNEL_ABORT = 1 };

/* Why a block waits for a rank. */
enum kernel_stall {
    KERNEL_AWAITS_PEER = 1,
    KERNEL_KEY_DIFFERS,
    KERNEL_TAG_DIFFERS, /* the rank has posted its data, which does not match its tags */
    KERNEL_SEES_FAILURE,
};

/* Why a kernel gives up by itself. */
enum { KERNEL_AT_SPIN_LIMIT = 1, KERNEL_OUT_OF_TURN };

/* A stall word is 0, or has these fields from the top: the tick that the block read before it last
 * looked, the reason, and a stamp that differs from one wait to the next. */
enum { KERNEL_STALL_TICK_SHIFT = 36, KERNEL_STALL_REASON_SHIFT = 32, KERNEL_TICK_MASK = 0xfffffff };

struct kernel_log_entry {
    uint64_t seal;
    uint64_t record[KERNEL_RECORD_WORDS];
    uint64_t began, ended; /* in nanoseconds, by the device's clock */
};

/* An entry's words land in any order. Its seal shows that all but `ended` are that round's. */
static inline uint64_t kernel_log_seal(uint64_t round, const uint64_t *record, uint64_t began) {
    uint64_t seal = began;
    for (int word = 0; word < KERNEL_RECORD_WORDS; word++)
        seal = seal * 0x9e3779b97f4a7c15UL + record[word];
    return seal * 0x9e3779b97f4a7c15UL + round;
}

/* What one end of a channel and its own host tell each other. */
struct kernel_report {
    struct kernel_line control __attribute__((aligned(256))); /* so that slots are aligned too */
    /* The latest round that has begun, and that has ended; 0 before the first. */
    struct kernel_line begun, ended;
    /* A kernel says here why it gives up by itself, before it does. The host must then fail. */
    struct kernel_line gave_up;
    /* The host sets these before it lets a stream go on with undefined results. An op that begins
     * after that posts nothing, as its input may be such a result. */
    struct kernel_line has_failed[KERNEL_MAX_BLOCKS];
    uint64_t stalls[KERNEL_MAX_BLOCKS][KERNEL_MAX_RANKS];
    struct kernel_log_entry log[KERNEL_LOG_ENTRIES]; /* of replays, by round */
    struct kernel_state first_state;                 /* the host copies this to the device */
};

/* What a block posts for the same block of one other rank. Each word shows its round. */
struct kernel_signal {
    uint64_t flag, key;
    uint64_t factor[2]; /* the round's low half, above a half of the factor */
    uint64_t unused[12];
};

/* One rank's part of a channel for collectives. Its slots follow it, by parity, step and block. */
struct kernel_mailbox {
    struct kernel_report report;
    /* By parity, to and from each rank. They serve only error messages. */
    uint64_t lengths[2][2][KERNEL_MAX_RANKS];
    struct kernel_signal signals[2][KERNEL_MAX_BLOCKS][KERNEL_MAX_RANKS];
};

/* A channel for messages from one rank to another. Its slots follow it, by step and block. */
struct kernel_pair {
    struct kernel_report receiver, sender;
    struct kernel_line keys[KERNEL_PAIR_DEPTH][KERNEL_MAX_PAIR_BLOCKS];
    struct kernel_line received[KERNEL_MAX_PAIR_BLOCKS]; /* steps */
};

/* ---- Parameters. Addresses are the device's. ---- */

enum kernel_type {
    KERNEL_BOOL,
    KERNEL_SIGNED,
    KERNEL_UNSIGNED,
    KERNEL_E4M3FN,
    KERNEL_E5M2,
    KERNEL_FLOAT16,
    KERNEL_BFLOAT16,
    KERNEL_FLOAT32,
    KERNEL_FLOAT64,
};

/* These have the values of ferry_op. */
enum kernel_op {
    KERNEL_SUM,
    KERNEL_PROD,
    KERNEL_MIN,
    KERNEL_MAX,
    KERNEL_AVG,
    KERNEL_PREMUL_SUM,
    KERNEL_BAND,
    KERNEL_BOR,
    KERNEL_BXOR,
    KERNEL_WRAPPING_AVG,
};

enum kernel_flag {
    KERNEL_IS_REPLAY = 1,
    KERNEL_IS_FENCED = 2,    /* data has no tags, and a fence or a launch ends before each flag */
    KERNEL_SPLITS = 4,       /* each rank gets a slice of its own, else all read the same one */
    KERNEL_REDUCES = 8,      /* all ranks' slices make one output */
    KERNEL_IS_SHARDED = 16,  /* and the other ranks fetch that output a step later */
    KERNEL_KEEPS_OWN = 32,   /* the rank copies its own block from its input to its output */
    KERNEL_OVERLAPS = 64,    /* outputs overlap, and the highest rank's data must stay */
    KERNEL_HAS_BLOCKS = 128, /* a replay logs the lengths */
};

/* Tile t of a block is `slice` bytes at t * `tile_stride`, cut off at the block's end. */
struct kernel_peer {
    uint64_t send, send_bytes, recv, recv_bytes;
    uint64_t key;   /* without the round */
    uint64_t tiles; /* the peer posts flags only for tiles below this */
};

struct kernel_collective {
    uint64_t mailboxes, state, owner;
    uint64_t round; /* of an eager launch; a replay takes it from `state` */
    uint64_t tiles; /* block b takes the tiles b, b + `blocks`, and so on */
    uint64_t reduced_bytes;
    uint32_t mailbox_stride, tile_stride;
    uint8_t rank, size, blocks, flags;
    uint8_t slice_shift; /* a slice has 2 to this power bytes */
    uint8_t type, element_shift, op;
    /* Without KERNEL_SPLITS, the peer whose block is uploaded for all. */
    uint16_t common_peer;
    uint16_t groups_tags; /* only a reduction that has tags may */
    /* How often a lane may read its strand before the flags have come. */
    uint32_t early_reads;
    /* A stepped op has a launch for each step up to the last, which is 0 for any other op. */
    uint32_t step, last_step;
    uint32_t spin_limit_ms; /* for each wait, in case the host never aborts it; 0 for none */
    uint32_t turn;          /* see turns.h; 0 for none */
    uint64_t factor;        /* a float's or a double's bits, or an integer */
    uint64_t scalar;        /* the address of an element that replaces it, or 0 */
    struct kernel_peer peers[KERNEL_MAX_RANKS];
    uint64_t record[KERNEL_RECORD_WORDS];
};

struct kernel_message {
    uint64_t buffer, bytes, key, slice_shift;
    uint64_t record[KERNEL_RECORD_WORDS];
};

/* Each end of a channel has `blocks` blocks, which take its messages in order. */
struct kernel_messages {
    uint64_t state, owner;
    uint32_t blocks, end_count;
    uint32_t spin_limit_ms, turn;
    struct kernel_end {
        uint64_t pair;
        uint16_t peer, sends, first, count;
    } ends[KERNEL_ENDS];
    struct kernel_message messages[KERNEL_MAX_MESSAGES];
};

/* The memory that the lanes of a block share. */
struct kernel_scratch {
    uint8_t slices[KERNEL_SLOT_BYTES] __attribute__((aligned(KERNEL_UNIT_BYTES)));
    uint64_t factors[KERNEL_MAX_RANKS];
    /* Each strand's share of a grouped tag: of what is stored, of operands, and of outputs. */
    uint64_t shares[3][KERNEL_STRANDS];
};

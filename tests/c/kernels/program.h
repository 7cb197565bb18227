/* The launches that the ranks make, and the right answer to each. */
#pragma once

#include "plan/kernel_protocol.h"

enum {
    MAX_RANKS = 3,
    MAX_BLOCKS = 4, /* in one launch */
    MAX_LAUNCHES = 30,
    BUFFER_WORDS = 4096,
};

/* The arena is only modelled, so its addresses are made up. Each mailbox and each pair has a
 * region. The eager channel's mailboxes come first, then those for replays, and then the pairs. */
enum { REGION_BYTES = 1 << 22, FIRST_MAILBOX = 1, FIRST_PAIR = FIRST_MAILBOX + 2 * MAX_RANKS };
enum { REGION_COUNT = FIRST_PAIR + MAX_RANKS * MAX_RANKS };

struct device_memory {
    struct kernel_state state;
    uint64_t buffers[BUFFER_WORDS] __attribute__((aligned(KERNEL_UNIT_BYTES)));
};

/* Every launch's parameters point here, and a block brings its own rank's contents along. */
extern struct device_memory device;

struct launch {
    int blocks;
    bool has_messages;
    bool is_meeting;
    bool goes_on;    /* a stepped op's next launch finds this one's buffers */
    bool must_stall; /* a peer's call differs from this one */
    union {
        struct kernel_collective collective;
        struct kernel_messages messages;
    };
    size_t slice_bytes;
    size_t words; /* of the buffers that are in use */
    uint64_t before[BUFFER_WORDS], after[BUFFER_WORDS];
};

/* What the command line has asked for. */
extern struct program {
    int ranks, blocks;
    /* The words of each slice that are not 0. With 2 or more, a unit can be seen torn. */
    int width;
    bool may_abort, has_mismatch;
    const char *fault;
    int length;
    struct kernel_state first_state;
    struct launch launches[MAX_RANKS][MAX_LAUNCHES];
} program;

static inline bool is_planted(const char *fault) {
    return program.fault && __builtin_strcmp(program.fault, fault) == 0;
}

/* Appends an op such as "all_reduce,4,sharded,fenced". The number counts a block's tiles, and
 * program.c says what each later word does. */
void program_add(const char *op);

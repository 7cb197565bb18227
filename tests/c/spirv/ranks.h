/* The processes of a test, and the memory that they and their kernels use. */
#pragma once

#include "clock.h"
#include "plan/kernel.h"

enum { MAX_RANKS = 3, BLOCKS = 3, OWNER = 77 };

struct arena {
    struct whole_mailbox {
        struct kernel_mailbox head;
        struct kernel_slot slots[2 * KERNEL_DEPTH * BLOCKS];
    } mailboxes[2][MAX_RANKS]; /* of eager launches, and of replays */
    struct whole_pair {
        struct kernel_pair head;
        struct kernel_slot slots[KERNEL_PAIR_DEPTH * BLOCKS];
    } pairs[MAX_RANKS][MAX_RANKS]; /* by sender and receiver */
    _Atomic int cues;              /* with which one rank's host lets another's go on */
};

extern struct process {
    int rank, size;
    struct arena *arena;
    volatile struct cycle_counter *counter;
    struct kernel_state state;
    uint64_t rounds[2]; /* that this rank has launched on each channel */
    uint32_t spin_limit_ms;
    bool verifies;
} self;

/* Runs the function in a process for each rank. Returns how many of them SIGKILL has ended. */
int run_ranks(int size, const char *runtime, const char *binary, void (*function)(void));
/* Makes the channels new. No other rank may be using them. */
void renew_channels(void);

/* Plans launches of Ferry's own kernel, for the programs that test the software driver. */
#pragma once

#include "plan/kernel_protocol.h"

enum { SUM_BLOCKS = 2 };
enum sum_protocol { SUM_CHECKED, SUM_FENCED, SUM_STEPPED };

/* One rank's part of a channel. */
struct sum_mailbox {
    struct kernel_mailbox start;
    struct kernel_slot slots[2 * KERNEL_DEPTH * SUM_BLOCKS];
};

/* One rank's part of an all-reduce of 32-bit integers. Its launch is a replay, so it can be
 * repeated. */
struct sum {
    int rank, size;
    enum sum_protocol protocol;
    struct sum_mailbox *mailboxes;
    struct kernel_state *state; /* zeros in device memory */
    const void *input;
    void *output;
    size_t bytes;
};

/* Gives the launch's blocks. */
uint32_t plan_sum(const struct sum *sum, struct kernel_collective *launch);

/* The software driver looks at no more of a module than this. */
static const uint32_t spirv_magic = 0x07230203;

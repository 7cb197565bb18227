/* Turns an op into the parameters of a kernel's launch. These are pure functions too, and read only
 * what all ranks agree on to choose a protocol. */
#pragma once

#include "plan/kernel_protocol.h"
#include "plan/plan.h"

/* How many blocks a channel's kernels may have, for collectives and for each end of a pair. */
int kernel_blocks_for(const struct topology *topology, size_t slot_bytes);
int kernel_pair_blocks(int blocks, int size);
size_t kernel_mailbox_bytes(int blocks);
size_t kernel_pair_bytes(int blocks, int size);

/* Returns whether an eager collective on devices is faster on the kernel path. */
bool kernel_is_faster(const struct plan *plan, bool ranks_share_a_process);
/* The longest block whose steps a flag can count. */
uint64_t kernel_max_block_bytes(const struct limits *limits);

/* Returns the step in which the launch's first block ends. */
uint32_t kernel_last_step(const struct kernel_collective *launch);
/* Fills in all but the channel's addresses, its round and the record. Returns the launch's blocks.
 * `plan->sequence` is 0 for a captured op. */
int kernel_plan_collective(const struct plan *plan, const char *const *send, char *const *recv,
                           struct kernel_collective *launch);
void kernel_plan_message(const struct plan *plan, const void *buffer,
                         struct kernel_message *message);

/* What a replay writes into its channel's log, for the host to read. */
struct kernel_record {
    struct descriptor descriptor;
    uint64_t bytes_sent, bytes_received;
    uint32_t timeout_ms : 31, is_eager : 1;
    int32_t tag;
};

/* This stands for any longer timeout too, and never runs out. */
enum { KERNEL_NO_TIMEOUT = INT32_MAX };

_Static_assert(sizeof(struct kernel_record) == KERNEL_RECORD_WORDS * sizeof(uint64_t),
               "a record must fill its words");

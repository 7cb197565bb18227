#include "sums.h"

#include "plan/kernel.h"

uint32_t plan_sum(const struct sum *sum, struct kernel_collective *launch) {
    static const enum path paths[] = {PATH_CHECKED, PATH_FENCED, PATH_STEPPED};
    struct limits limits = {.kernel_blocks = SUM_BLOCKS, .path = paths[sum->protocol]};
    uint64_t lengths[] = {sum->bytes, sum->bytes};
    struct plan plan = {
        {sum->bytes, .kind = KIND_ALL_REDUCE, .dtype = FERRY_INT32, .op = FERRY_SUM},
        &limits,
        .rank = sum->rank,
        .size = sum->size,
        .blocks = {lengths, lengths}};
    int blocks = kernel_plan_collective(&plan, (const char *[]){sum->input, sum->input},
                                        (char *[]){sum->output, sum->output}, launch);
    launch->mailboxes = (uintptr_t)sum->mailboxes;
    launch->mailbox_stride = sizeof *sum->mailboxes;
    launch->state = (uintptr_t)sum->state;
    launch->round = KERNEL_FIRST_ROUND;
    return (uint32_t)blocks;
}

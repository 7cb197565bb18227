#include "plan/chunk.h"

void direct_upload(const struct chunk *chunk) {
    const struct plan *plan = chunk->plan;
    bool stages_own = kind_reduces(plan->descriptor.kind) && plan->descriptor.on_device;
    for (int receiver = 0; receiver < plan->size; receiver++) {
        size_t bytes = slice_of(chunk, plan->blocks.to[receiver]);
        if (!bytes || (receiver == plan->rank && !stages_own))
            continue;
        add_copy(chunk->steps, staged(chunk, plan->rank, slice_offset(plan, plan->rank, receiver)),
                 user(chunk, REGION_SEND, receiver, 0), bytes);
        if (!kind_splits(plan->descriptor.kind))
            break;
    }
}

/* The end of the run of addresses from `at` on that blocks after the sender's all cover, or all
 * leave free. */
static uintptr_t end_of_run(const struct plan *plan, int sender, uintptr_t at, bool *is_covered) {
    uintptr_t next_block = UINTPTR_MAX;
    for (int later = sender + 1; later < plan->size; later++) {
        uintptr_t begin = (uintptr_t)plan->overlapping_outputs[later];
        *is_covered = at - begin < plan->blocks.from[later];
        if (*is_covered)
            return begin + plan->blocks.from[later];
        if (begin > at && plan->blocks.from[later])
            next_block = MIN(next_block, begin);
    }
    return next_block;
}

void add_output(const struct chunk *chunk, int sender, struct place from, size_t bytes) {
    const struct plan *plan = chunk->plan;
    if (!plan->overlapping_outputs) {
        add_copy(chunk->steps, user(chunk, REGION_RECV, sender, 0), from, bytes);
        return;
    }
    uintptr_t start = (uintptr_t)plan->overlapping_outputs[sender] + chunk->offset;
    for (size_t done = 0, end; done < bytes; done = end) {
        bool is_covered = false;
        end = MIN(end_of_run(plan, sender, start + done, &is_covered) - start, bytes);
        add_copy(chunk->steps, user(chunk, REGION_RECV, sender, done),
                 (struct place){from.region, from.rank, from.offset + done},
                 is_covered ? 0 : end - done);
    }
}

/* In place, another block may land on this one, so it goes first and in step with the others. Else
 * a device copies it whole: each such copy is a kernel, for which ranks on one card take turns. */
void keep_own_block(const struct chunk *chunk) {
    const struct plan *plan = chunk->plan;
    uint64_t bytes = plan->blocks.from[plan->rank];
    bool whole = plan->descriptor.on_device && plan->own_block_is_apart;
    if (!whole || !chunk->offset)
        add_output(chunk, plan->rank, user(chunk, REGION_SEND, plan->rank, 0),
                   whole ? bytes : slice_of(chunk, bytes));
}

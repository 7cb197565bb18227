#include "plan/piece.h"

void direct_upload(const struct piece *piece) {
    const struct plan *plan = piece->plan;
    bool stages_own = kind_reduces(plan->descriptor.kind) && plan->descriptor.on_device;
    for (int receiver = 0; receiver < plan->size; receiver++) {
        size_t bytes = chunk_of(piece, plan->blocks.to[receiver]);
        if (!bytes || (receiver == plan->rank && !stages_own))
            continue;
        add_copy(piece->steps, staged(piece, plan->rank, cell_of(plan, plan->rank, receiver)),
                 user(piece, SPACE_SEND, receiver, 0), bytes);
        if (!kind_splits(plan->descriptor.kind))
            break;
    }
}

/* In place, another block may land on this one, so it goes first and in step with the others. Else
 * a device copies it whole: each such copy is a kernel, for which ranks on one card take turns. */
void keep_own_block(const struct piece *piece) {
    const struct plan *plan = piece->plan;
    uint64_t bytes = plan->blocks.from[plan->rank];
    bool whole = plan->descriptor.on_device && plan->own_block_is_apart;
    if (!whole || !piece->offset)
        add_copy(piece->steps, user(piece, SPACE_RECV, plan->rank, 0),
                 user(piece, SPACE_SEND, plan->rank, 0), whole ? bytes : chunk_of(piece, bytes));
}

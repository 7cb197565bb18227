#include "engine/refusal.h"

#include "base/shared_words.h"

#include <stdio.h>

void refusal_note(struct endpoint *endpoint, const char *reason) {
    struct issuer *issuer = &endpoint->issuer;
    pthread_mutex_lock(&issuer->lock);
    struct refusal refusal = {.count = ++issuer->refusals, .calls_before = (uint32_t)issuer->calls};
    snprintf(refusal.reason, sizeof refusal.reason, "%s", reason);
    store_words(&arena_own_block(&endpoint->arena)->flight_record.refusal, &refusal,
                sizeof refusal);
    pthread_mutex_unlock(&issuer->lock);
}

static struct refusal latest_refusal(const struct arena *arena, int rank) {
    struct refusal refusal;
    load_words(&refusal, &arena->blocks[rank].flight_record.refusal, sizeof refusal);
    return refusal;
}

static bool exceeds(uint32_t count, uint32_t other) {
    return !counter_reached(other, count);
}

static void fail_out_of_step(const struct collective *call, int refuser, uint32_t count,
                             int other) {
    struct arena *arena = &call->task.endpoint->arena;
    struct text text = {0};
    text_add(&text,
             "a collective was refused on rank %d but not on rank %d, so from #%lld on their "
             "calls do not pair up",
             global_rank(arena->rank_map, refuser), global_rank(arena->rank_map, other),
             (long long)call->plan.sequence);
    /* Another host's flight record may not have come yet. */
    struct refusal refusal = latest_refusal(arena, refuser);
    if (refusal.count == count)
        text_add(&text, "; the refusal was: %.*s", (int)sizeof refusal.reason, refusal.reason);
    arena_fail(arena, fail(FERRY_MISMATCH, "%s", text.string));
}

bool refusals_agree(const struct collective *call, const struct descriptor *descriptors) {
    for (int rank = 1; rank < call->plan.size; rank++) {
        if (descriptors[rank].refusals == descriptors[0].refusals)
            continue;
        int refuser = exceeds(descriptors[rank].refusals, descriptors[0].refusals) ? rank : 0;
        fail_out_of_step(call, refuser, descriptors[refuser].refusals, refuser ? 0 : rank);
        return false;
    }
    return true;
}

void refusals_foresee(const struct collective *call) {
    const struct plan *plan = &call->plan;
    for (int rank = 0; rank < plan->size; rank++) {
        struct refusal refusal = latest_refusal(&call->task.endpoint->arena, rank);
        if (exceeds(refusal.count, plan->descriptor.refusals) &&
            exceeds((uint32_t)plan->sequence, refusal.calls_before)) {
            fail_out_of_step(call, rank, refusal.count, plan->rank);
            return;
        }
    }
}

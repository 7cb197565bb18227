#include "sched/refusal.h"

#include "base/shared_words.h"

#include <stdio.h>

void refusal_record(struct arena *arena, uint32_t count, int64_t collectives_before,
                    const char *reason) {
    struct refusal refusal = {.count = count, .calls_before = (uint32_t)collectives_before};
    snprintf(refusal.reason, sizeof refusal.reason, "%s", reason);
    store_words(&arena_own_block(arena)->flight_record.refusal, &refusal, sizeof refusal);
}

static struct refusal latest_refusal(const struct arena *arena, int rank) {
    struct refusal refusal;
    load_words(&refusal, &arena->blocks[rank].flight_record.refusal, sizeof refusal);
    return refusal;
}

static bool exceeds(uint32_t count, uint32_t other) {
    return !counter_reached(other, count);
}

static void fail_out_of_step(struct arena *arena, int64_t sequence, int refuser, uint32_t count,
                             int other) {
    struct text text = {0};
    text_add(&text,
             "a collective was refused on rank %d but not on rank %d, so from #%lld on their "
             "calls do not pair up",
             global_rank(arena->rank_map, refuser), global_rank(arena->rank_map, other),
             (long long)sequence);
    /* A remote rank's flight record may not have arrived yet. */
    struct refusal refusal = latest_refusal(arena, refuser);
    if (refusal.count == count)
        text_add(&text, "; the refusal was: %.*s", (int)sizeof refusal.reason, refusal.reason);
    arena_fail(arena, fail(FERRY_MISMATCH, "%s", text.string));
}

bool refusals_agree(struct arena *arena, const struct header_set *headers) {
    const struct descriptor *descriptors = headers->descriptors;
    for (int rank = 1; rank < headers->size; rank++) {
        if (descriptors[rank].refusals == descriptors[0].refusals)
            continue;
        int refuser = exceeds(descriptors[rank].refusals, descriptors[0].refusals) ? rank : 0;
        fail_out_of_step(arena, (int64_t)headers->sequence, refuser, descriptors[refuser].refusals,
                         refuser ? 0 : rank);
        return false;
    }
    return true;
}

void refusals_foresee(struct arena *arena, const struct plan *plan) {
    for (int rank = 0; rank < plan->size; rank++) {
        struct refusal refusal = latest_refusal(arena, rank);
        if (exceeds(refusal.count, plan->descriptor.refusals) &&
            exceeds((uint32_t)plan->sequence, refusal.calls_before)) {
            fail_out_of_step(arena, plan->sequence, rank, refusal.count, plan->rank);
            return;
        }
    }
}

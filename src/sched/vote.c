#include "sched/vote.h"

#include "base/thread.h"
#include "plan/kernel_protocol.h"
#include "wait/failure.h"

/* Nothing else watches this wait, so it is short enough for a death to be named within a second. */
#define LONGEST_WAIT (400 * MILLISECOND)
#define TIME_TO_SPIN (2 * MILLISECOND)

enum choice { UNDECIDED = -1, COPIES, KERNEL };

static uint64_t digest_of(const struct descriptor *call) {
    uint64_t how = (uint64_t)call->root << 24 | call->kind << 16 | call->dtype << 8 | call->op;
    return kernel_mix(kernel_mix(kernel_mix(call->bytes) + how) + call->refusals);
}

static enum choice count_ballots(const struct arena *arena, int64_t sequence, uint64_t digest) {
    enum choice choice = KERNEL;
    for (int rank = 0; rank < arena->size; rank++) {
        const struct ballot *ballot = &arena->blocks[rank].ballot;
        if (atomic_load(&ballot->sequence) < sequence)
            choice = UNDECIDED;
        else if (atomic_load(&ballot->digest) != digest)
            return COPIES;
    }
    return choice;
}

/* The first rank to propose a choice decides. A rank that goes on to a later vote has first noted
 * that this one chose a kernel, and no later one can do so without this rank. */
static enum choice decide(struct arena_globals *globals, int64_t sequence, enum choice proposed) {
    int64_t seen = atomic_load(&globals->latest_vote);
    while (seen / 2 < sequence) {
        if (proposed == UNDECIDED)
            return UNDECIDED;
        if (atomic_compare_exchange_weak(&globals->latest_vote, &seen, 2 * sequence + proposed))
            return proposed;
    }
    if (seen / 2 == sequence)
        return (enum choice)(seen % 2);
    return atomic_load(&globals->latest_kernel) == sequence ? KERNEL : COPIES;
}

bool vote_on_kernel(struct arena *arena, int64_t sequence, const struct descriptor *call,
                    bool is_willing) {
    if (!is_willing)
        return decide(arena->globals, sequence, COPIES) == KERNEL;
    struct ballot *own = &arena_own_block(arena)->ballot;
    uint64_t digest = digest_of(call);
    atomic_store(&own->digest, digest);
    atomic_store(&own->sequence, sequence);
    for (int64_t start = clock_now(), waited = 0;; waited = clock_now() - start) {
        bool gives_up = waited > LONGEST_WAIT || arena_has_failed(arena);
        enum choice choice = decide(arena->globals, sequence,
                                    gives_up ? COPIES : count_ballots(arena, sequence, digest));
        if (choice == KERNEL)
            atomic_store(&arena->globals->latest_kernel, sequence);
        if (choice != UNDECIDED)
            return choice == KERNEL;
        if (waited < TIME_TO_SPIN)
            sched_yield();
        else
            sleep_for(polling_nap(waited));
    }
}

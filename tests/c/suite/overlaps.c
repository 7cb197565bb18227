/* Compares the index of overlapping receives with a search through all of them. */
#include "sched/overlaps.h"
#include "suite.h"

enum { MAX_RECEIVES = 48, STEPS = 1500 };

static _Thread_local struct receive {
    struct overlap overlap; /* first, so that the index's pointers lead back here */
    uintptr_t begin, end;
    int posted_at; /* 0 while it is not in the index */
    bool is_held;  /* as the index has reported it */
} receives[MAX_RECEIVES];

static bool holds_back(const struct receive *earlier, const struct receive *later) {
    return earlier->posted_at && earlier->posted_at < later->posted_at &&
           earlier->begin < earlier->end && later->begin < later->end &&
           earlier->begin < later->end && later->begin < earlier->end;
}

static void check_receive(const struct receive *receive, uint64_t seed) {
    bool is_held = false;
    for (int i = 0; i < MAX_RECEIVES; i++)
        is_held |= holds_back(&receives[i], receive);
    const struct receive *blocker = (const struct receive *)receive->overlap.blocker;
    CHECK_THAT(receive->is_held == is_held && (blocker ? holds_back(blocker, receive) : !is_held),
               "seed %llu, the receive of step %d", (unsigned long long)seed, receive->posted_at);
}

static void add(struct overlaps *index, struct receive *receive, int step, struct span span) {
    *receive = (struct receive){.begin = span.begin, .end = span.end, .posted_at = step};
    OK(overlaps_add(index, &receive->overlap, span));
    receive->is_held = receive->overlap.blocker != NULL;
}

/* The receive may be held, as one that destroy cancels may be. */
static void take_out(struct overlaps *index, struct receive *receive) {
    struct overlap_list released = {0};
    overlaps_remove(index, &receive->overlap, &released);
    receive->posted_at = 0;
    for (struct overlap *each = LIST_FIRST(&released); each; each = LIST_NEXT(each, in_blocker)) {
        struct receive *later = (struct receive *)each;
        CHECK(later->posted_at && later->is_held);
        later->is_held = false;
    }
}

/* The seed also picks how many receives there are, and how crowded their memory is. */
static void run_steps(uint64_t seed) {
    struct overlaps index = {0};
    uint64_t random = seed << 32;
    uint64_t count = seed % 3 ? MAX_RECEIVES : 3, room = UINT64_C(4) << next_random(&random) % 8;
    for (int step = 1; step <= STEPS; step++) {
        struct receive *receive = &receives[next_random(&random) % count];
        uintptr_t begin = 4096 + next_random(&random) % room;
        uintptr_t bytes = next_random(&random) % (step % 16 ? 8 : room);
        if (receive->posted_at)
            take_out(&index, receive);
        else
            add(&index, receive, step, (struct span){begin, begin + bytes});
        for (int i = 0; i < MAX_RECEIVES; i++)
            if (receives[i].posted_at)
                check_receive(&receives[i], seed);
    }
    for (int i = 0; i < MAX_RECEIVES; i++)
        if (receives[i].posted_at)
            take_out(&index, &receives[i]);
    CHECK(!index.clusters && !index.lone);
    overlaps_free(&index);
}

/* The ranks share the seeds out. */
CASE(the_index_of_overlaps_agrees_with_brute_force, HOST_ONLY | NO_COMM | ONE_HOST) {
    for (int seed = rank; seed < 24; seed += size)
        run_steps((uint64_t)seed);
}

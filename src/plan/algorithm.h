/* An algorithm is one way to move an op's data. plan.c has the table of them. */
#pragma once

#include "plan/plan.h"

/* The chunk for which steps are being written. */
struct chunk {
    const struct plan *plan;
    struct steps *steps;
    enum stage stage;
    int64_t number; /* on the channel; in an opening, that of the op's first chunk */
    size_t offset;  /* in the caller's blocks */
};

#define KIND_BIT(kind) (1U << (kind))
#define ALL_COLLECTIVES (KIND_BIT(COLLECTIVE_KINDS) - 1)
#define REDUCTIONS                                                                                 \
    (KIND_BIT(KIND_ALL_REDUCE) | KIND_BIT(KIND_REDUCE) | KIND_BIT(KIND_REDUCE_SCATTER))

/* The functions may read only what all ranks agree on, so that all ranks choose and cut alike. */
struct algorithm {
    unsigned kinds; /* as KIND_BITs */
    /* Narrows down the ops of those kinds. May be NULL. */
    bool (*supports)(const struct plan *plan, uint64_t longest);
    /* Returns the plan's `slice_bytes`. NULL if the data takes no slots. */
    size_t (*cut)(const struct plan *plan, uint64_t longest);
    void (*open)(const struct chunk *chunk);
    void (*steps)(const struct chunk *chunk);
};

static inline bool algorithm_supports(const struct algorithm *algorithm, const struct plan *plan,
                                      uint64_t longest) {
    return algorithm->kinds & KIND_BIT(plan->descriptor.kind) &&
           (!algorithm->supports || algorithm->supports(plan, longest));
}

extern const struct algorithm send_algorithm, recv_algorithm;
extern const struct algorithm inline_algorithm, kernel_algorithm, direct_algorithm,
    sharded_algorithm;
extern const struct algorithm multi_host_reduce, multi_host_broadcast, multi_host_exchange;

/* Runs single steps of a collective on the CPU. */
#pragma once

#include "engine/endpoint.h"

/* False if the step has to wait. */
bool step_run(struct endpoint *endpoint, struct lane_state *state, const struct step *step);

/* For the seals of what a copy of the lane's current piece moves. */
uint32_t step_seed(const struct lane_state *state, const struct step *step);

static inline counter *own_counter(struct endpoint *endpoint, enum counter_name name) {
    return &arena_own_block(&endpoint->arena)->counters[name].word;
}

static inline struct goal count_goal(const struct endpoint *endpoint, enum counter_name name,
                                     const struct ranks *ranks, int64_t count) {
    return (struct goal){&endpoint->arena.blocks->counters[name].word, sizeof(struct rank_block),
                         ranks, .value = counter_word(count)};
}

/* Runs single steps of a collective on the CPU. */
#pragma once

#include "engine/endpoint.h"

void *collective_address(const struct collective *call, struct place place);
struct copy collective_copy(const struct collective *call, const struct step *step);

/* The lowest count of those ranks, given a count that they are all within 2^31 of. */
int64_t lowest_count(const struct arena *arena, enum counter_name name, struct ranks ranks,
                     int64_t near);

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

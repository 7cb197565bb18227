/* Runs single steps of a collective on the CPU. */
#pragma once

#include "engine/endpoint.h"

void *collective_address(const struct collective *call, struct place place);
struct copy collective_copy(const struct collective *call, const struct step *step);

/* The lowest count of those ranks, given a count that they are all within 2^31 of. */
int64_t lowest_count(const struct arena *arena, enum counter_name name, struct ranks ranks,
                     int64_t near);

/* False if the step has to wait. */
bool step_run(struct endpoint *endpoint, struct stage_state *state, const struct step *step);

/* For the checksums of what a copy of the stage's current chunk moves. */
uint32_t step_seed(const struct stage_state *state, const struct step *step);

static inline counter *own_counter(struct endpoint *endpoint, enum counter_name name) {
    return &arena_own_block(&endpoint->arena)->counters[name].word;
}

static inline struct condition count_condition(const struct endpoint *endpoint,
                                               enum counter_name name, const struct ranks *ranks,
                                               int64_t count) {
    return (struct condition){&endpoint->arena.blocks->counters[name].word,
                              sizeof(struct rank_block), ranks, .value = counter_word(count)};
}

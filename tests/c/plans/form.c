#include "form.h"

static bool same_place(struct place a, struct place b) {
    return a.region == b.region && a.rank == b.rank && a.offset == b.offset;
}

static void check_move(const struct step *step, const struct step *end) {
    REQUIRE(step->bytes && step->bytes % sizeof(word) == 0);
    REQUIRE(step->to.region != REGION_SEND && step->from.region != REGION_RECV);
    /* The CPU executor fuses a reduction with a copy after it, which must copy its result. */
    bool reduces = step->kind == STEP_REDUCE || step->kind == STEP_PARTIAL;
    if (reduces && step + 1 < end && step[1].kind == STEP_COPY)
        REQUIRE(step->kind == STEP_REDUCE && same_place(step[1].from, step->to) &&
                step[1].bytes == step->bytes);
}

/* Requires that the chunk ends with its signal, its notification or both. Returns where they begin.
 */
static const struct step *check_ending(const struct run *run, const struct steps *steps) {
    bool is_message = run->op->is_message;
    bool notifies = world.hosts > 1 && !stage_may_use_device(steps->stage);
    /* A message's out stage has no counter of its own. It passes on that of the first stage. */
    bool signals = !is_message || steps->stage != STAGE_OUT;
    enum counter_name counter = !is_message ? (enum counter_name)steps->stage
                                : run->plan.descriptor.kind == KIND_SEND ? COUNTER_UP
                                                                         : COUNTER_DOWN;
    REQUIRE(steps->count >= signals + notifies);
    const struct step *end = steps->at + steps->count, *ending = end - signals - notifies;
    for (const struct step *step = ending; step < end; step++) {
        REQUIRE(step->kind == (signals && step == ending ? STEP_SIGNAL : STEP_NOTIFY));
        REQUIRE(step->counter == counter && step->value == steps->number + 1);
    }
    return ending;
}

void check_form(const struct run *run, const struct steps *steps) {
    if (run->op->is_message)
        REQUIRE(steps->count <= MAX_MESSAGE_STEPS);
    else
        REQUIRE((size_t)steps->count <= max_collective_steps(world.size));
    const struct step *end = steps->at + steps->count;
    for (const struct step *step = steps->at; step < end; step++) {
        if (step->kind < STEP_COPY)
            continue;
        check_move(step, end);
        /* An opening runs on the CPU, which cannot reach a device's memory. */
        REQUIRE(steps->index != OPENING || !run->plan.descriptor.on_device);
    }
    if (steps->index == OPENING)
        return;
    /* A chunk has its waits, then its moves, then its ending. A device can only copy. */
    const struct step *ending = check_ending(run, steps), *step = steps->at;
    /* A send from host memory also publishes its header, after its first chunk's copy. */
    if (run->plan.descriptor.kind == KIND_SEND && !run->plan.descriptor.on_device &&
        steps->stage == STAGE_UP && steps->index == 0) {
        REQUIRE(ending > step && ending[-1].kind == STEP_PUBLISH);
        ending--;
    }
    bool may_use_device = stage_may_use_device(steps->stage);
    while (step < ending && step->kind == STEP_WAIT)
        step++;
    REQUIRE(!may_use_device || ending - step <= FERRY_MAX_RANKS);
    for (; step < ending; step++)
        REQUIRE(may_use_device ? step->kind == STEP_COPY : step->kind >= STEP_COPY);
}

#include "faults.h"

enum fault fault;

void fault_choose(const char *name) {
    static const char *const names[FAULT_COUNT] = {
        [FAULT_NONE] = "none",
        [FAULT_REUSE_SLOT] = "reuse-slot",
        [FAULT_REUSE_HEADER] = "reuse-header",
        [FAULT_EARLY_SLOT] = "early-slot",
        [FAULT_EARLY_HEADER] = "early-header",
        [FAULT_NO_CHECK] = "no-check",
        [FAULT_NO_CTS] = "no-cts",
        [FAULT_DEADLOCK] = "deadlock",
        [FAULT_EXTRA_STEP] = "extra-step",
    };
    for (fault = 0; strcmp(names[fault], name) != 0; fault++)
        CHECK_THAT(fault + 1 < FAULT_COUNT, "there is no fault named %s", name);
}

static void shift_waits(struct steps *steps, enum stage stage, enum counter_name counter,
                        int change) {
    if (steps->stage != stage || steps->index == OPENING)
        return;
    for (struct step *step = steps->at; step < steps->at + steps->count; step++)
        if (step->kind == STEP_WAIT && step->counter == counter)
            step->value += change;
}

static bool ends_with(const struct steps *steps, enum step_kind kind) {
    return steps->count >= 2 && steps->at[steps->count - 1].kind == kind;
}

static void swap_last_two(struct steps *steps) {
    struct step *last = &steps->at[steps->count - 1], moved = *last;
    last[0] = last[-1];
    last[-1] = moved;
}

void fault_inject(struct steps *steps) {
    if (fault == FAULT_REUSE_SLOT || fault == FAULT_DEADLOCK)
        shift_waits(steps, STAGE_UP, COUNTER_DOWN, fault == FAULT_DEADLOCK ? 1 : -1);
    else if (fault == FAULT_EARLY_SLOT)
        shift_waits(steps, STAGE_DOWN, COUNTER_UP, -1);
    else if ((fault == FAULT_REUSE_HEADER && ends_with(steps, STEP_PUBLISH)) ||
             (fault == FAULT_EARLY_HEADER && ends_with(steps, STEP_CHECK)))
        swap_last_two(steps);
    else if (fault == FAULT_NO_CHECK && ends_with(steps, STEP_CHECK))
        steps->count--;
    else if (fault == FAULT_EXTRA_STEP && ends_with(steps, STEP_CHECK))
        steps->at[steps->count++].kind = STEP_CHECK;
}

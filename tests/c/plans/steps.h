/* What src/engine/steps.c does. */
#pragma once

#include "world.h"

/* Gives false if the step has to wait. An opening's round does not matter. */
bool run_step(const struct rank *rank, struct call *call, int64_t round, const struct step *step);

/* What the engine takes for granted of a list of steps. */
void check_form(const struct steps *steps);

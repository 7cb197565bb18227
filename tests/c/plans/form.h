/* The scheduler and the executors assume that a list of steps has a certain length and order. */
#pragma once

#include "world.h"

/* Requires that the list has that form. */
void check_form(const struct run *run, const struct steps *steps);

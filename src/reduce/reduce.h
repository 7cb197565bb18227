/* CPU arithmetic. Every instruction set gives the same bits: see docs/design.md. */
#pragma once

#include "base/settings.h"

struct reduction {
    ferry_dtype dtype;
    ferry_op op; /* one that the type has */
    int ranks;
    const void *const *inputs; /* in rank order */
    const double *factors;     /* one a rank, for FERRY_PREMUL_SUM */
    void *output;              /* may be one of the inputs */
};

/* Turns ISA_AUTO into the best one here, and refuses one that this processor lacks. */
ferry_result reduce_choose_isa(enum isa wanted, enum isa *chosen);

/* Reduces the bytes from `begin` up to `end`, whatever floating-point mode the thread is in. */
void reduce_range(enum isa isa, const struct reduction *reduction, size_t begin, size_t end);

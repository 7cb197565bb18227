/* CPU arithmetic. Every instruction set gives the same bits: see docs/c-api.md. */
#pragma once

#include "base/settings.h"
#include "base/types.h"

struct reduction {
    ferry_dtype dtype;
    ferry_op op; /* must be valid for `dtype` */
    int ranks;
    const void *const *inputs;   /* in rank order */
    const union factor *factors; /* one a rank, for FERRY_PREMUL_SUM */
    void *output;                /* may be an input that has the same width */

    /* These are for reductions across hosts, where `ranks` counts the inputs. They are ignored if
     * `roles` is NULL. */
    const enum role *roles;
    bool makes_partial;
    int divisor; /* for averages */

    /* A second output, or NULL. It may be an input. It must be NULL if there are `roles`. */
    void *copy;
};

static inline bool input_is_partial(const struct reduction *reduction, int input) {
    return reduction->roles && reduction->roles[input] == ROLE_PARTIAL;
}

/* Reads one element of a type that can be reduced. */
union factor factor_of_element(ferry_dtype dtype, const void *element);

/* Turns ISA_AUTO into this processor's best instruction set, and refuses one that it lacks. */
ferry_result reduce_choose_isa(enum isa wanted, enum isa *chosen);

/* Reduces the bytes from `begin` up to `end`, whatever floating-point mode the thread is in. The
 * offsets count bytes of the data, not of the wider partials. */
void reduce_range(enum isa isa, const struct reduction *reduction, size_t begin, size_t end);

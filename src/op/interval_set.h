/* A bounded set of spans. It holds all the memory that was added, and some of the gaps
 * between once it is full. All zeros is an empty set. */
#pragma once

#include "op/op.h"

struct interval_set {
    int count;
    struct span spans[256];
};

void interval_set_add(struct interval_set *set, struct span span);
bool interval_set_overlaps(const struct interval_set *set, struct span span);

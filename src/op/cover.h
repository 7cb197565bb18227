/* A cover is a bounded set of spans. It holds all the memory that was added, and some of the gaps
 * between once it is full. All zeros is an empty cover. */
#pragma once

#include "op/op.h"

struct cover {
    int count;
    struct span spans[256];
};

void cover_add(struct cover *cover, struct span span);
bool cover_overlaps(const struct cover *cover, struct span span);

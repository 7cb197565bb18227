/* Makes up calls, and knows what must come of them. */
#pragma once

#include "world.h"

/* The arithmetic. It is neither commutative nor associative, so order and grouping show, and so
 * does a rank's factor that is applied to another's data, or twice. */
static inline word weighted(word value, int rank) {
    return value * (2 * (word)rank + 3);
}

static inline word combined(word total, word value) {
    return total * 31 + value;
}

static inline word rounded(word total) {
    return ~total;
}

struct shape_of_call random_shape(enum kind kind, bool on_device, uint64_t bytes);
/* How much of each block a chunk takes, if the blocks are long. */
size_t longest_slice(struct shape_of_call shape);

/* What the sender has for the receiver. */
uint64_t block_bytes(const struct script *script, int sender, int receiver);

void call_make(int number, struct shape_of_call shape);
void call_check_outputs(int number);
void call_free(int number);

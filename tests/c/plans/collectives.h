/* Makes the collectives of a trial, and checks their outputs. */
#pragma once

#include "world.h"

/* These three functions are the model's arithmetic. It is neither commutative nor associative, so a
 * wrong order or grouping changes the result. So does a rank's factor that is applied twice, or to
 * another rank's data. */
static inline word weighted(word value, int rank) {
    return value * (2 * (word)rank + 3);
}

static inline word combined(word total, word value) {
    return total * 31 + value;
}

static inline word rounded(word total) {
    return ~total;
}

/* Returns a collective with these arguments, and picks the others at random. */
struct collective_spec random_collective(enum kind kind, bool on_device, uint64_t bytes);
/* Returns how much of each block a chunk takes, if the blocks are long. */
size_t longest_slice(struct collective_spec spec);

/* Returns the length of the block that the sender has for the receiver. */
uint64_t block_bytes(const struct op *op, int sender, int receiver);

/* Adds the collective to the trial, on all ranks. */
void collective_make(struct collective_spec spec);
void collective_check_outputs(const struct op *op);

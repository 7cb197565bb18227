/* For FERRY_VERIFY: a checksum for each cache line of the slots. Ranks read other stretches than
 * were written, but all of them start on a line, and end on one or where the data does.
 *
 * `place` is a stretch of the slots, and `data` what it should hold, or what was made of it. `seed`
 * differs from one use of a place to the next, so that stale data does not pass. */
#pragma once

#include "shm/arena.h"

void checksums_write(const struct arena *arena, const void *place, const void *data, size_t bytes,
                     uint32_t seed);

/* Gives the offset of the first line that does not match, or `bytes`. */
size_t checksums_check(const struct arena *arena, const void *place, const void *data, size_t bytes,
                       uint32_t seed);

/* The rank that sealed that line, if the checksum itself is whole. */
int checksums_writer(const struct arena *arena, const void *place);

/* Under FERRY_VERIFY, each cache line of the slots has a checksum. Ranks read other ranges than
 * were written, but every range starts on a line, and ends on one or where the data ends.
 *
 * `place` is a range of the slots, and `data` is what it should hold, or a copy that was made of
 * it. `seed` differs from one use of a slot to the next, so that stale data does not pass. */
#pragma once

#include "shm/arena.h"

void checksums_write(const struct arena *arena, const void *place, const void *data, size_t bytes,
                     uint32_t seed);

/* Returns the offset of the first line that does not match, or `bytes`. */
size_t checksums_check(const struct arena *arena, const void *place, const void *data, size_t bytes,
                       uint32_t seed);

/* Returns the rank that wrote that line, if its checksum is intact. */
int checksums_writer(const struct arena *arena, const void *place);

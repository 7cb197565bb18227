#include "diag/checksum.h"

#include "base/crc32c.h"

static uint32_t checksum_of_line(const char *data, size_t at, size_t bytes, uint32_t seed) {
    return crc32c(~seed, data + at, MIN(bytes - at, CACHE_LINE));
}

void checksums_write(const struct arena *arena, const void *place, const void *data, size_t bytes,
                     uint32_t seed) {
    struct checksum *checksum = arena_checksum(arena, place);
    for (size_t at = 0; at < bytes; at += CACHE_LINE)
        *checksum++ =
            (struct checksum){checksum_of_line(data, at, bytes, seed), (uint32_t)arena->rank};
}

size_t checksums_check(const struct arena *arena, const void *place, const void *data, size_t bytes,
                       uint32_t seed) {
    const struct checksum *checksum = arena_checksum(arena, place);
    for (size_t at = 0; at < bytes; at += CACHE_LINE)
        if (checksum++->checksum != checksum_of_line(data, at, bytes, seed))
            return at;
    return bytes;
}

int checksums_writer(const struct arena *arena, const void *place) {
    return (int)(arena_checksum(arena, place)->writer % (uint32_t)arena->size);
}

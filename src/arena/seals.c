#include "arena/seals.h"

#include "base/crc32c.h"

static uint32_t checksum(const char *data, size_t at, size_t bytes, uint32_t seed) {
    return crc32c(~seed, data + at, MIN(bytes - at, CACHE_LINE));
}

void seals_write(const struct arena *arena, const void *place, const void *data, size_t bytes,
                 uint32_t seed) {
    struct seal *seal = arena_seal(arena, place);
    for (size_t at = 0; at < bytes; at += CACHE_LINE)
        *seal++ = (struct seal){checksum(data, at, bytes, seed), (uint32_t)arena->rank};
}

size_t seals_check(const struct arena *arena, const void *place, const void *data, size_t bytes,
                   uint32_t seed) {
    const struct seal *seal = arena_seal(arena, place);
    for (size_t at = 0; at < bytes; at += CACHE_LINE)
        if (seal++->checksum != checksum(data, at, bytes, seed))
            return at;
    return bytes;
}

int seals_writer(const struct arena *arena, const void *place) {
    return (int)(arena_seal(arena, place)->writer % (uint32_t)arena->size);
}

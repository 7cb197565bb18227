#include "base/random.h"
#include "base/uncached.h"
#include "check.h"

int main(void) {
    _Alignas(CACHE_LINE) char from[6 * CACHE_LINE], to[sizeof from], expected[sizeof from];
    random_fill(from, sizeof from, 1);
    for (size_t offset = 0; offset <= CACHE_LINE; offset++)
        for (size_t bytes = 0; bytes < 4 * CACHE_LINE; bytes++) {
            memset(to, 0x5b, sizeof to);
            memset(expected, 0x5b, sizeof expected);
            memcpy(expected + offset, from + bytes % 7, bytes);
            uncached_copy(to + offset, from + bytes % 7, bytes);
            uncached_fence();
            uncached_demote(to + offset, bytes);
            CHECK_THAT(memcmp(to, expected, sizeof to) == 0, "%zu bytes at %zu", bytes, offset);
        }
    return 0;
}

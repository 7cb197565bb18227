#include "base/uncached.h"

#include <string.h>

#if defined(__x86_64__)
#include <immintrin.h>

void uncached_copy(void *to, const void *from, size_t bytes) {
    size_t head = MIN(round_up((uintptr_t)to, CACHE_LINE) - (uintptr_t)to, bytes);
    size_t lines = (bytes - head) / CACHE_LINE, tail = head + lines * CACHE_LINE;
    __m128i *target = (__m128i *)((char *)to + head);
    const __m128i *source = (const __m128i *)((const char *)from + head);
    if (head)
        memcpy(to, from, head);
    for (; lines; lines--) {
#pragma GCC unroll 4
        for (size_t i = 0; i < CACHE_LINE / sizeof *target; i++)
            _mm_stream_si128(target++, _mm_loadu_si128(source++));
    }
    if (tail < bytes)
        memcpy(target, source, bytes - tail);
}

void uncached_fence(void) {
    _mm_sfence();
}

__attribute__((target("cldemote"))) void uncached_demote(void *start, size_t bytes) {
    for (size_t at = 0; at < bytes; at += CACHE_LINE)
        _cldemote((char *)start + at);
}
#else
void uncached_copy(void *to, const void *from, size_t bytes) {
    memcpy(to, from, bytes);
}

void uncached_fence(void) {}

void uncached_demote(void *start, size_t bytes) {
    (void)start;
    (void)bytes;
}
#endif

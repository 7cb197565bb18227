/* Copies to and from memory that another process uses with no lock. Each 8-byte word is copied
 * atomically, but the words may be from different moments. Addresses and sizes must be multiples of
 * 8. */
#pragma once

#include <stdatomic.h>
#include <stdint.h>
#include <string.h>

static inline void store_words(void *shared, const void *from, size_t bytes) {
#pragma GCC unroll 8 /* every op writes a few short records */
    for (size_t i = 0; i < bytes / sizeof(uint64_t); i++) {
        uint64_t word;
        memcpy(&word, (const char *)from + i * sizeof word, sizeof word);
        atomic_store_explicit((_Atomic uint64_t *)shared + i, word, memory_order_relaxed);
    }
}

static inline void load_words(void *to, const void *shared, size_t bytes) {
    for (size_t i = 0; i < bytes / sizeof(uint64_t); i++) {
        uint64_t word =
            atomic_load_explicit((const _Atomic uint64_t *)shared + i, memory_order_relaxed);
        memcpy((char *)to + i * sizeof word, &word, sizeof word);
    }
}

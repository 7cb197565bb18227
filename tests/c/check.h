/* Assertions that stay in every build, and seeded random numbers. */
#pragma once

#include "base/numbers.h"
#include "ferry.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define CHECK_THAT(condition, ...)                                                                 \
    do {                                                                                           \
        if (!(condition)) {                                                                        \
            char why[2048];                                                                        \
            snprintf(why, sizeof why, __VA_ARGS__);                                                \
            fprintf(stderr, "%s:%d: %s: %s\n", __FILE__, __LINE__, #condition, why);               \
            _exit(EXIT_FAILURE);                                                                   \
        }                                                                                          \
    } while (0)

#define CHECK(condition) CHECK_THAT(condition, "false")
#define OK(call) CHECK_THAT((call) == FERRY_OK, "%s", ferry_last_error())
#define SAYS(words) CHECK_THAT(strstr(ferry_last_error(), words), "%s", ferry_last_error())
#define SAYS_FORMATTED(...)                                                                        \
    do {                                                                                           \
        char words[300];                                                                           \
        snprintf(words, sizeof words, __VA_ARGS__);                                                \
        SAYS(words);                                                                               \
    } while (0)
#define FAILS(call, result, words)                                                                 \
    do {                                                                                           \
        CHECK_THAT((call) == (result), "%s", ferry_last_error());                                  \
        SAYS(words);                                                                               \
    } while (0)

static inline void *allocate(size_t bytes) {
    void *memory = calloc(1, bytes + 1);
    CHECK(memory);
    return memory;
}

static inline uint64_t scramble(uint64_t value) {
    value = (value ^ value >> 31) * 0x9e3779b97f4a7c15U + 1;
    value = (value ^ value >> 29) * 0xd6e8feb86659fd93U;
    return value ^ value >> 32;
}

static inline uint64_t next_random(uint64_t *state) {
    return scramble(++*state);
}

/* Sizes, times and small arithmetic. */
#pragma once

#include <stddef.h>
#include <stdint.h>
#include <time.h>

#define KIB ((size_t)1 << 10)
#define MIB ((size_t)1 << 20)
#define CACHE_LINE ((size_t)64)

/* Times are nanoseconds. */
#define MICROSECOND INT64_C(1000)
#define MILLISECOND INT64_C(1000000)
#define SECOND INT64_C(1000000000)
/* A time of over a century, which can still be added to the clock without overflow. */
#define ETERNITY (INT64_MAX / 2)

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))
#define CLAMP(value, low, high) MIN(MAX(value, low), high)

static inline size_t divide_up(size_t value, size_t unit) {
    return value / unit + (value % unit != 0);
}

static inline size_t round_up(size_t value, size_t unit) {
    return divide_up(value, unit) * unit;
}

static inline size_t round_down(size_t value, size_t unit) {
    return value - value % unit;
}

/* Returns how many of `total` bytes lie in the window of `length` bytes at `offset`. */
static inline size_t window_bytes(size_t total, size_t offset, size_t length) {
    return offset < total ? MIN(total - offset, length) : 0;
}

static inline int64_t from_milliseconds(int64_t milliseconds) {
    return MIN(milliseconds, ETERNITY / MILLISECOND) * MILLISECOND;
}

static inline struct timespec to_timespec(int64_t time) {
    return (struct timespec){.tv_sec = time / SECOND, .tv_nsec = time % SECOND};
}

static inline int64_t clock_now(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * SECOND + now.tv_nsec;
}

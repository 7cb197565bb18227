#pragma once

#include "reduce/reduce.h"

/* The scalar reference. It also handles the operators and tails that the vector kernels leave. */
void reduce_scalar(const struct reduction *reduction, size_t begin, size_t end);

/* The vector kernels return the offset at which they stopped. */
size_t reduce_portable(const struct reduction *reduction, size_t begin, size_t end);
size_t reduce_avx2(const struct reduction *reduction, size_t begin, size_t end);
size_t reduce_avx512(const struct reduction *reduction, size_t begin, size_t end);

static inline bool input_follows(const struct reduction *reduction, int input) {
    return input < reduction->ranks &&
           (!reduction->roles || reduction->roles[input] == ROLE_NEXT_OF_HOST);
}

static inline int divisor_of(const struct reduction *reduction) {
    return reduction->roles ? reduction->divisor : reduction->ranks;
}

/* Returns the type in which floats of `dtype` are summed. */
static inline ferry_dtype accumulator_of(ferry_dtype dtype) {
    return dtype == FERRY_FLOAT64 ? dtype : FERRY_FLOAT32;
}

/* A floating-point type narrower than float32. Codes leave the sign bit out. */
struct small_float {
    int bits;
    int mantissa_bits;
    int bias;
    uint32_t largest;  /* the highest finite code */
    uint32_t overflow; /* what a larger value becomes: infinity, or NaN in a type without one */
    uint32_t nan;
};

static inline struct small_float small_float_of(ferry_dtype dtype) {
    switch (dtype) {
    case FERRY_FLOAT8_E4M3FN:
        return (struct small_float){8, 3, 7, 0x7e, 0x7f, 0x7f};
    case FERRY_FLOAT8_E5M2:
        return (struct small_float){8, 2, 15, 0x7b, 0x7c, 0x7e};
    case FERRY_FLOAT16:
        return (struct small_float){16, 10, 15, 0x7bff, 0x7c00, 0x7e00};
    default:
        return (struct small_float){16, 7, 127, 0x7f7f, 0x7f80, 0x7fc0};
    }
}

#define FLOAT32_INFINITY UINT32_C(0x7f800000)
#define FLOAT32_NAN UINT32_C(0x7fc00000)
#define FLOAT64_NAN UINT64_C(0x7ff8000000000000)

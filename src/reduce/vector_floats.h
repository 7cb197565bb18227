/* Converts vectors of floats to and from their accumulators. A vector of small floats widens into
 * several parts. The parts hold the elements in whatever order is cheapest, as narrowing undoes
 * it. */
#pragma once

#include "reduce/kernels.h"
#include "reduce/vector.h"

#if defined(__F16C__)
#include <immintrin.h>
#endif

enum { MAX_PARTS = 4 };

KERNEL int parts_of(ferry_dtype dtype) {
    return dtype >= FERRY_FLOAT32 ? 1 : 32 / small_float_of(dtype).bits;
}

KERNEL vector power_of_two(int exponent) {
    return splat((uint32_t)(127 + exponent) << 23);
}

KERNEL vector canonical_float32(vector bits) {
    return CHOOSE((i32v)(bits & 0x7fffffff) > (int32_t)FLOAT32_INFINITY, splat(FLOAT32_NAN), bits);
}

/* Widens small floats to float32. `bits` has an element at the top of each lane. */
KERNEL vector widen_small(struct small_float format, vector bits) {
    i32v code = (i32v)((bits & 0x7fffffff) >> (32 - format.bits));
    vector normal = ((vector)code << (23 - format.mantissa_bits)) + power_of_two(-format.bias);
    f32v denormal = __builtin_convertvector(code, f32v) *
                    (f32v)power_of_two(1 - format.bias - format.mantissa_bits);
    vector magnitude = CHOOSE(code < 1 << format.mantissa_bits, denormal, normal);
    magnitude = CHOOSE(code > (int32_t)format.largest, splat(FLOAT32_NAN), magnitude);
    if (format.overflow != format.nan)
        magnitude = CHOOSE(code == (int32_t)format.overflow, splat(FLOAT32_INFINITY), magnitude);
    return magnitude | (bits & 0x80000000);
}

KERNEL vector round_off(vector bits, int dropped) {
    return (bits + ((1U << (dropped - 1)) - 1) + ((bits >> dropped) & 1)) >> dropped;
}

/* Rounds float32 to small floats. The result has an element at the bottom of each lane. */
KERNEL vector narrow_small(struct small_float format, vector bits) {
    int dropped = 23 - format.mantissa_bits;
    vector magnitude = bits & 0x7fffffff;
    vector normal = round_off(magnitude - power_of_two(-format.bias), dropped);
    /* The anchor's last digit is worth one denormal step, so adding the anchor rounds to that
     * step. */
    vector anchor = power_of_two(1 - format.bias + dropped);
    vector denormal = (vector)((f32v)magnitude + (f32v)anchor) - anchor;
    vector code = CHOOSE((i32v)magnitude < (i32v)power_of_two(1 - format.bias), denormal, normal);
    code = CHOOSE((i32v)code > (int32_t)format.largest, splat(format.overflow), code);
    code = CHOOSE((i32v)magnitude > (int32_t)FLOAT32_INFINITY, splat(format.nan), code);
    return CHOOSE(code == format.nan, code, code | (bits >> 31 << (format.bits - 1)));
}

#if defined(__AVX512F__)
#define WIDEN_HALVES(from) _mm512_cvtph_ps(_mm256_loadu_si256((const __m256i *)(from)))
#define NARROW_HALVES(to, bits)                                                                    \
    _mm256_storeu_si256((__m256i *)(to), _mm512_cvtps_ph((__m512)(bits), _MM_FROUND_TO_NEAREST_INT))
#elif defined(__AVX2__) && defined(__F16C__)
#define WIDEN_HALVES(from) _mm256_cvtph_ps(_mm_loadu_si128((const __m128i *)(from)))
#define NARROW_HALVES(to, bits)                                                                    \
    _mm_storeu_si128((__m128i *)(to), _mm256_cvtps_ph((__m256)(bits), _MM_FROUND_TO_NEAREST_INT))
#endif

KERNEL vector load_part(ferry_dtype dtype, const void *base, size_t at, int part) {
#if defined(WIDEN_HALVES)
    if (dtype == FERRY_FLOAT16)
        return (vector)WIDEN_HALVES((const char *)base + at + (size_t)part * VECTOR_BYTES / 2);
#endif
    vector bits = vector_load(base, at);
    if (parts_of(dtype) == 1)
        return bits;
    if (dtype == FERRY_BFLOAT16)
        return part ? bits & 0xffff0000 : bits << 16;
    struct small_float format = small_float_of(dtype);
    return widen_small(format, bits << (32 - format.bits * (part + 1)));
}

KERNEL void store_parts(ferry_dtype dtype, void *base, size_t at, const vector *parts) {
#if defined(NARROW_HALVES)
    if (dtype == FERRY_FLOAT16) {
        NARROW_HALVES((char *)base + at, canonical_float32(parts[0]));
        NARROW_HALVES((char *)base + at + VECTOR_BYTES / 2, canonical_float32(parts[1]));
        return;
    }
#endif
    vector bits = {0};
    if (dtype == FERRY_FLOAT64) {
        f64v value = (f64v)parts[0];
        bits = CHOOSE(value == (f64v)parts[0], value, (u64v){0} + FLOAT64_NAN);
    } else if (dtype == FERRY_FLOAT32) {
        bits = canonical_float32(parts[0]);
    } else if (dtype == FERRY_BFLOAT16) {
        /* Round by hand, as the vcvtneps2bf16 instruction flushes denormals. */
        bits = round_off(canonical_float32(parts[0]), 16) |
               round_off(canonical_float32(parts[1]), 16) << 16;
    } else {
        struct small_float format = small_float_of(dtype);
        UNROLLED
        for (int part = 0; part < parts_of(dtype); part++)
            bits |= narrow_small(format, parts[part]) << (format.bits * part);
    }
    vector_store(base, at, bits);
}

/* ---- Conversions that keep the elements in order, as partials need ---- */

typedef uint16_t half_vector __attribute__((vector_size(VECTOR_BYTES / 2)));
typedef uint8_t quarter_vector __attribute__((vector_size(VECTOR_BYTES / 4)));

/* Loads and widens as many elements as fill one vector of accumulators. */
KERNEL vector load_in_order(ferry_dtype dtype, const void *base, size_t at) {
    if (parts_of(dtype) == 1)
        return vector_load(base, at);
#if defined(WIDEN_HALVES)
    if (dtype == FERRY_FLOAT16)
        return load_part(dtype, base, at, 0);
#endif
    vector bits;
    if (parts_of(dtype) == 2) {
        half_vector elements;
        memcpy(&elements, (const char *)base + at, sizeof elements);
        bits = __builtin_convertvector(elements, vector) << 16;
    } else {
        quarter_vector elements;
        memcpy(&elements, (const char *)base + at, sizeof elements);
        bits = __builtin_convertvector(elements, vector) << 24;
    }
    return dtype == FERRY_BFLOAT16 ? bits : widen_small(small_float_of(dtype), bits);
}

KERNEL void store_in_order(ferry_dtype dtype, void *base, size_t at, vector value) {
    if (parts_of(dtype) == 1) {
        store_parts(dtype, base, at, &value);
        return;
    }
#if defined(NARROW_HALVES)
    if (dtype == FERRY_FLOAT16) {
        NARROW_HALVES((char *)base + at, canonical_float32(value));
        return;
    }
#endif
    vector bits = dtype == FERRY_BFLOAT16 ? round_off(canonical_float32(value), 16)
                                          : narrow_small(small_float_of(dtype), value);
    if (parts_of(dtype) == 2) {
        half_vector elements = __builtin_convertvector(bits, half_vector);
        memcpy((char *)base + at, &elements, sizeof elements);
    } else {
        quarter_vector elements = __builtin_convertvector(bits, quarter_vector);
        memcpy((char *)base + at, &elements, sizeof elements);
    }
}

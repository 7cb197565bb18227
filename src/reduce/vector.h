/* Vectors as wide as the instruction set that the including file is compiled for. */
#pragma once

#include <stdint.h>
#include <string.h>

#if defined(__AVX512F__)
#include <immintrin.h>
#define VECTOR_BYTES 64
#elif defined(__AVX2__)
#define VECTOR_BYTES 32
#else
#define VECTOR_BYTES 16
#endif

#define VECTOR_OF(type) type __attribute__((vector_size(VECTOR_BYTES)))
typedef VECTOR_OF(int8_t) i8v;
typedef VECTOR_OF(uint8_t) u8v;
typedef VECTOR_OF(int16_t) i16v;
typedef VECTOR_OF(uint16_t) u16v;
typedef VECTOR_OF(int32_t) i32v;
typedef VECTOR_OF(uint32_t) u32v;
typedef VECTOR_OF(int64_t) i64v;
typedef VECTOR_OF(uint64_t) u64v;
typedef VECTOR_OF(float) f32v;
typedef VECTOR_OF(double) f64v;

/* A vector that holds the bits of any element type. */
typedef u32v vector;

/* Types and operators are constants at every call, so inlining leaves one lean loop for each. */
#define KERNEL static inline __attribute__((always_inline))
#define UNROLLED _Pragma("GCC unroll 4")

KERNEL vector vector_load(const void *base, size_t at) {
    vector bits;
    memcpy(&bits, (const char *)base + at, sizeof bits);
    return bits;
}

KERNEL void vector_store(void *base, size_t at, vector bits) {
    memcpy((char *)base + at, &bits, sizeof bits);
}

/* These two touch only the first `bytes` of a vector, which must be fewer than all. */
KERNEL vector vector_load_first(const void *base, size_t at, size_t bytes) {
#if defined(__AVX512BW__)
    return (vector)_mm512_maskz_loadu_epi8((UINT64_C(1) << bytes) - 1, (const char *)base + at);
#else
    vector bits = {0};
    memcpy(&bits, (const char *)base + at, bytes);
    return bits;
#endif
}

KERNEL void vector_store_first(void *base, size_t at, vector bits, size_t bytes) {
#if defined(__AVX512BW__)
    _mm512_mask_storeu_epi8((char *)base + at, (UINT64_C(1) << bytes) - 1, (__m512i)bits);
#else
    memcpy((char *)base + at, &bits, bytes);
#endif
}

KERNEL vector splat(uint32_t bits) {
    return (vector){0} + bits;
}

/* Takes each lane from `yes` or `no`, by a `mask` from a vector comparison. */
#define CHOOSE(mask, yes, no) (((vector)(mask) & (vector)(yes)) | (~(vector)(mask) & (vector)(no)))

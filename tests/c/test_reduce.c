/* The scalar reference against values worked out by hand, and every instruction set against it. */
#include "base/types.h"
#include "check.h"
#include "reduce/reduce.h"

#include <fenv.h>
#if defined(__x86_64__)
#include <xmmintrin.h>
#endif

static const struct known {
    ferry_dtype dtype;
    ferry_op op;
    int ranks;
    uint64_t inputs[4];
    uint64_t expected;
} known[] = {
    /* Rank order: (1e8 + 1) - 1e8 is 0 in float32. */
    {FERRY_FLOAT32, FERRY_SUM, 3, {0x4cbebc20, 0x3f800000, 0xccbebc20}, 0},
    {FERRY_FLOAT32, FERRY_SUM, 2, {0x80000000, 0x80000000}, 0x80000000},
    {FERRY_FLOAT32, FERRY_SUM, 2, {1, 2}, 3},
    {FERRY_FLOAT32, FERRY_SUM, 2, {0x7f800000, 0xff800000}, 0x7fc00000},
    {FERRY_FLOAT32, FERRY_SUM, 1, {0xff800001}, 0x7fc00000},
    {FERRY_FLOAT32, FERRY_MIN, 2, {0, 0x80000000}, 0x80000000},
    {FERRY_FLOAT32, FERRY_MAX, 2, {0x80000000, 0}, 0},
    {FERRY_FLOAT32, FERRY_MAX, 3, {0x3f800000, 0xffc00001, 0x7f800000}, 0x7fc00000},
    {FERRY_FLOAT32, FERRY_AVG, 3, {0x40a00000, 0, 0}, 0x3fd55555}, /* 5 * (1 / 3.f) ends in 6 */
    /* The factors are 1 + 2^-12 and -1. A fused multiply-add would leave 2^-24. */
    {FERRY_FLOAT32, FERRY_PREMUL_SUM, 2, {0x3f800800, 0x3f801000}, 0},
    {FERRY_FLOAT64, FERRY_MIN, 2, {0xfff0000000000001, 0}, 0x7ff8000000000000},
    {FERRY_FLOAT64, FERRY_SUM, 2, {1, 2}, 3},
    /* One rounding: 256 + 1 + 1 is 258, but 256 + 1 is a tie that goes to 256. */
    {FERRY_BFLOAT16, FERRY_SUM, 3, {0x4380, 0x3f80, 0x3f80}, 0x4381},
    {FERRY_BFLOAT16, FERRY_SUM, 2, {0x4380, 0x3f80}, 0x4380},
    {FERRY_BFLOAT16, FERRY_SUM, 2, {0x4381, 0x3f80}, 0x4382},
    {FERRY_BFLOAT16, FERRY_SUM, 2, {1, 2}, 3},
    {FERRY_FLOAT16, FERRY_SUM, 2, {0x7bff, 0x7bff}, 0x7c00},
    {FERRY_FLOAT16, FERRY_AVG, 2, {0x7bff, 0x7bff}, 0x7bff},
    {FERRY_FLOAT16, FERRY_AVG, 2, {3, 0}, 2},
    {FERRY_FLOAT16, FERRY_MAX, 2, {0xfc01, 0}, 0x7e00},
    {FERRY_FLOAT8_E4M3FN, FERRY_SUM, 2, {0x7e, 0x58}, 0x7e}, /* 448 + 16 ties to 448 */
    {FERRY_FLOAT8_E4M3FN, FERRY_SUM, 2, {0xfe, 0xd9}, 0x7f},
    {FERRY_FLOAT8_E5M2, FERRY_SUM, 2, {0xfb, 0xfb}, 0xfc},
    {FERRY_FLOAT8_E5M2, FERRY_PROD, 2, {0x7c, 0}, 0x7e},
    {FERRY_BOOL, FERRY_SUM, 2, {1, 1}, 1},
    {FERRY_BOOL, FERRY_PROD, 2, {2, 1}, 1},
    {FERRY_BOOL, FERRY_BXOR, 3, {1, 1, 0}, 0},
    {FERRY_INT8, FERRY_SUM, 2, {100, 100}, 200},
    {FERRY_INT8, FERRY_AVG, 2, {100, 101}, 100},
    {FERRY_INT8, FERRY_AVG, 2, {0xfd, 0}, 0xff},
    {FERRY_INT8, FERRY_MIN, 2, {0x80, 1}, 0x80},
    {FERRY_UINT8, FERRY_MIN, 2, {0x80, 1}, 1},
    {FERRY_INT16, FERRY_BAND, 2, {6, 3}, 2},
    {FERRY_INT32, FERRY_BOR, 2, {6, 3}, 7},
    {FERRY_INT32, FERRY_PREMUL_SUM, 2, {6, 8}, 0xfffffffe},
    {FERRY_INT64, FERRY_PROD, 2, {UINT64_MAX, 3}, UINT64_MAX - 2},
    {FERRY_UINT64, FERRY_AVG, 2, {UINT64_MAX, UINT64_MAX}, UINT64_MAX},
};

static void check_known(enum isa isa, const struct known *value) {
    enum { BYTES = 136 }; /* vectors and a tail */
    static const double factors[] = {1 + 0x1p-12, -1};
    size_t size = dtype_size(value->dtype);
    char inputs[4][BYTES], output[BYTES];
    for (int rank = 0; rank < value->ranks; rank++)
        for (size_t at = 0; at < BYTES; at += size)
            memcpy(inputs[rank] + at, &value->inputs[rank], size);
    const void *list[] = {inputs[0], inputs[1], inputs[2], inputs[3]};
    memset(output, 0x55, sizeof output);
    reduce_range(isa,
                 &(struct reduction){value->dtype, value->op, value->ranks, list, factors, output},
                 0, BYTES);
    for (size_t at = 0; at < BYTES; at += size)
        CHECK_THAT(memcmp(output + at, &value->expected, size) == 0, "isa %d, row %d, byte %zu",
                   isa, (int)(value - known), at);
}

enum { MOST_BYTES = 2 * 65536, MOST_RANKS = 9 };
static unsigned char inputs[MOST_RANKS][MOST_BYTES + 8], wanted[MOST_BYTES + 8],
    got[MOST_BYTES + 8];

/* Runs of ones and of zeros make NaNs, infinities, zeros, denormals and ties common. */
static uint64_t awkward_bits(uint64_t *random, size_t size) {
    uint64_t bits = next_random(random);
    uint64_t choice = next_random(random);
    uint64_t top = UINT64_C(1) << (8 * size - 1);
    uint64_t low = (top - 1) >> (choice >> 8) % 13 % (8 * size);
    if (choice & 1)
        bits = choice & 2 ? bits | ((top - 1) & ~low) : bits & (top | low);
    else if (choice & 2)
        bits = (bits & (top | top / 32 * 1 | (top / 32 - 1))) | top / 16 * 7; /* near one */
    return choice & 4 ? bits : bits & ~(low >> (choice >> 16) % 8);
}

static void compare(enum isa isa, struct reduction reduction, size_t begin, size_t end) {
    memset(wanted, 0x55, end + 8);
    memset(got, 0x55, end + 8);
    reduction.output = wanted;
    reduce_range(ISA_SCALAR, &reduction, begin, end);
    reduction.output = got;
    reduce_range(isa, &reduction, begin, end);
    for (size_t at = 0; at < end + 8; at++)
        CHECK_THAT(got[at] == wanted[at], "isa %d, %s of %s, %d ranks, byte %zu of %zu", isa,
                   op_name(reduction.op), dtype_name(reduction.dtype), reduction.ranks, at, end);

    /* In place. */
    const void *list[MOST_RANKS];
    memcpy(list, reduction.inputs, (size_t)reduction.ranks * sizeof *list);
    memcpy(got, list[reduction.ranks - 1], end);
    list[reduction.ranks - 1] = got;
    reduction.inputs = list;
    reduce_range(isa, &reduction, begin, end);
    CHECK(memcmp(got + begin, wanted + begin, end - begin) == 0);
}

static void compare_with_reference(enum isa isa, ferry_dtype dtype, ferry_op op, uint64_t *random) {
    size_t size = dtype_size(dtype);
    const void *list[MOST_RANKS];
    double factors[MOST_RANKS];
    for (int rank = 0; rank < MOST_RANKS; rank++) {
        list[rank] = inputs[rank];
        factors[rank] = dtype_is_float(dtype) ? 0.1 * (rank + 1) : rank - 3;
        for (size_t at = 0; at < MOST_BYTES; at += size) {
            uint64_t bits = awkward_bits(random, size);
            memcpy(inputs[rank] + at, &bits, size);
        }
    }
    struct reduction reduction = {dtype, op, 2, list, factors, NULL};
    for (size_t count = 0; count * size <= 200; count++)
        compare(isa, reduction, count % 3 * size, (count % 3 + count) * size);
    for (reduction.ranks = 1; reduction.ranks <= MOST_RANKS; reduction.ranks++)
        compare(isa, reduction, 0, 8192);

    /* Every pair of 8-bit values, and every 16-bit value. */
    reduction.ranks = 2;
    for (size_t i = 0; i < 65536 && size <= 2; i++) {
        memcpy(inputs[0] + i * size, &i, size);
        if (size == 1)
            inputs[1][i] = (unsigned char)(i >> 8);
    }
    compare(isa, reduction, 0, MOST_BYTES);
}

static void check_callers_mode_is_ignored_and_kept(enum isa isa) {
    fesetround(FE_UPWARD);
#if defined(__x86_64__)
    enum { FLUSH_DENORMALS = 0x8040 };
    _mm_setcsr(_mm_getcsr() | FLUSH_DENORMALS);
#endif
    for (size_t i = 0; i < COUNT_OF(known); i++)
        check_known(isa, &known[i]);
    CHECK(fegetround() == FE_UPWARD);
#if defined(__x86_64__)
    CHECK((_mm_getcsr() & FLUSH_DENORMALS) == FLUSH_DENORMALS);
#endif
    fesetenv(FE_DFL_ENV);
}

/* Tests the instruction set in FERRY_ISA, and exits with 77 if this processor lacks it. */
int main(void) {
    struct settings settings;
    enum isa isa;
    OK(settings_read(&settings));
    if (reduce_choose_isa(settings.number[SETTING_ISA], &isa) != FERRY_OK)
        return 77;
    for (size_t i = 0; i < COUNT_OF(known); i++)
        check_known(isa, &known[i]);
    check_callers_mode_is_ignored_and_kept(isa);
    uint64_t random = 1;
    for (int dtype = 0; dtype < DTYPE_COUNT && isa != ISA_SCALAR; dtype++)
        for (int op = 0; op < OP_COUNT; op++)
            if (dtype_has_op(dtype, op))
                compare_with_reference(isa, dtype, op, &random);
    return 0;
}

/* Checks the scalar reference against known values, and every instruction set against the
 * reference. Across hosts, it also checks every instruction set against plain arithmetic. */
#include "base/types.h"
#include "check.h"
#include "reduce/reduce.h"

#include <fenv.h>
#include <math.h>
#include <sys/mman.h>
#include <unistd.h>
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
    {FERRY_INT8, FERRY_WRAPPING_AVG, 2, {100, 101}, 0xe5}, /* -55 / 2 */
    {FERRY_UINT8, FERRY_WRAPPING_AVG, 2, {200, 101}, 22},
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
    const union factor factors[] = {factor_of_number(value->dtype, 1 + 0x1p-12),
                                    factor_of_number(value->dtype, -1)};
    size_t size = dtype_size(value->dtype);
    char inputs[4][BYTES], output[BYTES];
    for (int rank = 0; rank < value->ranks; rank++)
        for (size_t at = 0; at < BYTES; at += size)
            memcpy(inputs[rank] + at, &value->inputs[rank], size);
    const void *list[] = {inputs[0], inputs[1], inputs[2], inputs[3]};
    memset(output, 0x55, sizeof output);
    struct reduction reduction = {value->dtype, value->op, value->ranks,
                                  list,         factors,   .output = output};
    reduce_range(isa, &reduction, 0, BYTES);
    for (size_t at = 0; at < BYTES; at += size)
        CHECK_THAT(memcmp(output + at, &value->expected, size) == 0, "isa %d, row %d, byte %zu",
                   isa, (int)(value - known), at);
}

enum { MAX_BYTES = 2 * 65536, MAX_RANKS = 9 };
static unsigned char inputs[MAX_RANKS][MAX_BYTES + 8], wanted[MAX_BYTES + 8], got[MAX_BYTES + 8];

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
    const void *list[MAX_RANKS], *last = reduction.inputs[reduction.ranks - 1];
    memcpy(list, reduction.inputs, (size_t)reduction.ranks * sizeof *list);
    memcpy(got, last, end);
    list[reduction.ranks - 1] = got;
    reduction.inputs = list;
    reduce_range(isa, &reduction, begin, end);
    CHECK(memcmp(got + begin, wanted + begin, end - begin) == 0);

    /* With a copy that overwrites an input. */
    static unsigned char output[MAX_BYTES + 8];
    memset(output, 0x55, end + 8);
    memset(got, 0x55, end + 8);
    memcpy(got + begin, (const char *)last + begin, end - begin);
    reduction.output = output;
    reduction.copy = got;
    reduce_range(isa, &reduction, begin, end);
    CHECK(memcmp(output, wanted, end + 8) == 0 && memcmp(got, wanted, end + 8) == 0);
}

/* A tail that ends at a page which is not mapped. */
static void check_tails(enum isa isa) {
    size_t page = (size_t)sysconf(_SC_PAGESIZE);
    unsigned char *memory =
        mmap(NULL, 2 * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(memory != MAP_FAILED && mprotect(memory + page, page, PROT_NONE) == 0);
    for (size_t bytes = 1; bytes < 130; bytes++) {
        unsigned char *data = memory + page - bytes;
        for (size_t at = 0; at < bytes; at++)
            data[at] = (unsigned char)at;
        const void *list[] = {data, data};
        reduce_range(isa, &(struct reduction){FERRY_UINT8, FERRY_SUM, 2, list, .output = data}, 0,
                     bytes);
        for (size_t at = 0; at < bytes; at++)
            CHECK(data[at] == (unsigned char)(2 * at));
    }
    munmap(memory, 2 * page);
}

static double factor_of(ferry_dtype dtype, int rank) {
    return dtype_is_float(dtype) ? 0.1 * (rank + 1) : rank - 3;
}

static void fill_inputs(size_t size, size_t bytes, uint64_t *random) {
    for (int rank = 0; rank < MAX_RANKS; rank++)
        for (size_t at = 0; at < bytes; at += size) {
            uint64_t bits = awkward_bits(random, size);
            memcpy(inputs[rank] + at, &bits, size);
        }
}

static void compare_with_reference(enum isa isa, ferry_dtype dtype, ferry_op op, uint64_t *random) {
    size_t size = dtype_size(dtype);
    const void *list[MAX_RANKS];
    union factor factors[MAX_RANKS];
    for (int rank = 0; rank < MAX_RANKS; rank++) {
        list[rank] = inputs[rank];
        factors[rank] = factor_of_number(dtype, factor_of(dtype, rank));
    }
    fill_inputs(size, MAX_BYTES, random);
    struct reduction reduction = {dtype, op, 2, list, factors, .output = NULL};
    for (size_t count = 0; count * size <= 200; count++)
        compare(isa, reduction, count % 3 * size, (count % 3 + count) * size);
    for (reduction.ranks = 1; reduction.ranks <= MAX_RANKS; reduction.ranks++)
        compare(isa, reduction, 0, 8192);

    /* Try every pair of 8-bit values, and every 16-bit value. */
    reduction.ranks = 2;
    for (size_t i = 0; i < 65536 && size <= 2; i++) {
        memcpy(inputs[0] + i * size, &i, size);
        if (size == 1)
            inputs[1][i] = (unsigned char)(i >> 8);
    }
    compare(isa, reduction, 0, MAX_BYTES);
}

/* ---- Across hosts: the answer in plain arithmetic ---- */

/* Each host holds the next few ranks. */
struct layout {
    int hosts, seats[4];
};

static int first_rank(const struct layout *layout, int host) {
    int rank = 0;
    while (host--)
        rank += layout->seats[host];
    return rank;
}

static uint64_t input_bits(ferry_dtype dtype, int rank, size_t element) {
    uint64_t bits = 0;
    memcpy(&bits, inputs[rank] + element * dtype_size(dtype), dtype_size(dtype));
    return bits;
}

/* `beyond` is the first code that is not finite. */
static const struct format {
    int mantissa_bits, bias;
    uint64_t beyond, nan;
} formats[DTYPE_COUNT] = {
    [FERRY_FLOAT8_E4M3FN] = {3, 7, 0x7f, 0x7f},
    [FERRY_FLOAT8_E5M2] = {2, 15, 0x7c, 0x7e},
    [FERRY_FLOAT16] = {10, 15, 0x7c00, 0x7e00},
    [FERRY_BFLOAT16] = {7, 127, 0x7f80, 0x7fc0},
    [FERRY_FLOAT32] = {23, 127, 0x7f800000, 0x7fc00000},
    [FERRY_FLOAT64] = {52, 1023, 0x7ff0000000000000, 0x7ff8000000000000},
};

static uint64_t sign_bit(ferry_dtype dtype) {
    return UINT64_C(1) << (8 * dtype_size(dtype) - 1);
}

/* Returns the value of a small float's code, as if every code were finite. */
static double magnitude_of(const struct format *format, uint64_t code) {
    int exponent = (int)(code >> format->mantissa_bits);
    uint64_t mantissa = code - ((uint64_t)MAX(exponent - 1, 0) << format->mantissa_bits);
    return ldexp((double)mantissa, MAX(exponent, 1) - format->bias - format->mantissa_bits);
}

static double decode(ferry_dtype dtype, uint64_t bits) {
    const struct format *format = &formats[dtype];
    uint64_t code = bits & (sign_bit(dtype) - 1);
    double magnitude = code < format->beyond                           ? magnitude_of(format, code)
                       : code == format->beyond && code != format->nan ? INFINITY
                                                                       : NAN;
    return bits & sign_bit(dtype) ? -magnitude : magnitude;
}

/* Searches for the nearest code, and takes the even one of two. */
static uint64_t encode(ferry_dtype dtype, double value) {
    const struct format *format = &formats[dtype];
    uint64_t code = 0;
    for (uint64_t bit = sign_bit(dtype) / 2; bit; bit /= 2)
        if (code + bit <= format->beyond && magnitude_of(format, code + bit) <= fabs(value))
            code += bit;
    if (code < format->beyond) {
        double below = fabs(value) - magnitude_of(format, code);
        double above = magnitude_of(format, code + 1) - fabs(value);
        code += above < below || (above == below && code % 2);
    }
    if (isnan(value) || code == format->nan)
        return format->nan;
    return signbit(value) ? code | sign_bit(dtype) : code;
}

static double plain_floats(ferry_dtype dtype, ferry_op op, double a, double b) {
    if (isnan(a) || isnan(b))
        return NAN;
    if (op == FERRY_MIN)
        return a == b && signbit(a) ? a : a < b ? a : b;
    if (op == FERRY_MAX)
        return a == b && signbit(b) ? a : a > b ? a : b;
    if (dtype == FERRY_FLOAT64)
        return op == FERRY_PROD ? a * b : a + b;
    return op == FERRY_PROD ? (float)a * (float)b : (float)a + (float)b;
}

static uint64_t expected_float(ferry_dtype dtype, ferry_op op, const struct layout *layout,
                               size_t element) {
    double total = 0;
    int rank = 0;
    for (int host = 0; host < layout->hosts; host++) {
        double part = 0;
        for (int seat = 0; seat < layout->seats[host]; seat++, rank++) {
            double value = decode(dtype, input_bits(dtype, rank, element));
            if (op == FERRY_PREMUL_SUM)
                value = plain_floats(dtype, FERRY_PROD, value, factor_of(dtype, rank));
            part = seat ? plain_floats(dtype, op, part, value) : value;
        }
        total = host ? plain_floats(dtype, op, total, part) : part;
    }
    if (op == FERRY_AVG)
        total = dtype == FERRY_FLOAT64 ? total / rank : (float)total / (float)rank;
    return encode(dtype, total);
}

__extension__ typedef __int128 exact_integer;

static exact_integer integer_input(ferry_dtype dtype, int rank, size_t element) {
    uint64_t bits = input_bits(dtype, rank, element);
    if (dtype == FERRY_BOOL)
        return bits != 0;
    return bits - 2 * (exact_integer)(dtype_is_signed_integer(dtype) ? bits & sign_bit(dtype) : 0);
}

/* Returns the expected integer result, which does not depend on how ranks are spread over hosts. */
static uint64_t expected_integer(ferry_dtype dtype, ferry_op op, int ranks, size_t element) {
    exact_integer sum = 0, least = integer_input(dtype, 0, element), most = least;
    uint64_t of[OP_COUNT] = {[FERRY_PROD] = 1, [FERRY_BAND] = UINT64_MAX};
    for (int rank = 0; rank < ranks; rank++) {
        exact_integer value = integer_input(dtype, rank, element);
        sum += value;
        least = MIN(least, value);
        most = MAX(most, value);
        of[FERRY_PROD] *= (uint64_t)value;
        of[FERRY_PREMUL_SUM] += (uint64_t)(value * (int)factor_of(dtype, rank));
        of[FERRY_BAND] &= (uint64_t)value;
        of[FERRY_BOR] |= (uint64_t)value;
        of[FERRY_BXOR] ^= (uint64_t)value;
    }
    of[FERRY_SUM] = dtype == FERRY_BOOL ? sum > 0 : (uint64_t)sum;
    of[FERRY_AVG] = (uint64_t)(sum / ranks);
    exact_integer range = 2 * (exact_integer)sign_bit(dtype),
                  wrapped = (sum % range + range) % range;
    if (dtype_is_signed_integer(dtype) && wrapped >= range / 2)
        wrapped -= range;
    of[FERRY_WRAPPING_AVG] = (uint64_t)(wrapped / ranks);
    of[FERRY_MIN] = (uint64_t)least;
    of[FERRY_MAX] = (uint64_t)most;
    return of[op];
}

/* ---- Across hosts: as the ranks reduce ---- */

enum { ACROSS_BYTES = 2048 + 56, UNTOUCHED = 0x55 };
_Static_assert(MAX_BYTES > (ACROSS_BYTES + CACHE_LINE) * WIDEST_PARTIAL, "`got` holds a partial");

struct nested {
    struct reduction reduction;
    const void *inputs[MAX_RANKS];
    union factor factors[MAX_RANKS];
    enum role roles[MAX_RANKS];
};

static void begin_nested(struct nested *nested, ferry_dtype dtype, ferry_op op, int divisor) {
    nested->reduction = (struct reduction){
        dtype, op, 0, nested->inputs, nested->factors, .roles = nested->roles, .divisor = divisor};
}

static void add_input(struct nested *nested, const void *data, int rank, enum role role) {
    int input = nested->reduction.ranks++;
    nested->inputs[input] = data;
    nested->factors[input] =
        factor_of_number(nested->reduction.dtype, factor_of(nested->reduction.dtype, rank));
    nested->roles[input] = role;
}

static void add_host(struct nested *nested, const struct layout *layout, int host) {
    for (int seat = 0, rank = first_rank(layout, host); seat < layout->seats[host]; seat++, rank++)
        add_input(nested, inputs[rank], rank, seat ? ROLE_NEXT_OF_HOST : ROLE_FIRST_OF_HOST);
}

/* Reduces in two ranges that meet at any element. Each must keep to its own part of the output. */
static void reduce_in_two(enum isa isa, struct reduction reduction, unsigned char *output,
                          size_t width, uint64_t *random) {
    size_t size = dtype_size(reduction.dtype), end = ACROSS_BYTES * width;
    size_t middle = next_random(random) % (ACROSS_BYTES / size) * size;
    reduction.output = memset(output, UNTOUCHED, end + CACHE_LINE);
    reduce_range(isa, &reduction, middle, ACROSS_BYTES);
    for (size_t at = 0; at < middle * width; at++)
        CHECK(output[at] == UNTOUCHED);
    reduce_range(isa, &reduction, 0, middle);
    for (size_t at = end; at < end + CACHE_LINE; at++)
        CHECK(output[at] == UNTOUCHED);
}

static size_t expected_width(ferry_dtype dtype, ferry_op op) {
    size_t size = dtype_size(dtype);
    if (dtype_is_float(dtype))
        return MAX(size, sizeof(float)) / size;
    return op == FERRY_AVG ? sizeof(exact_integer) / size : 1;
}

/* Hosts may differ in instruction set, so partials too must be the same in each. */
static const void *make_partial(enum isa isa, const struct reduction *whole,
                                const struct layout *layout, int host, uint64_t *random) {
    static unsigned char partials[COUNT_OF(layout->seats)][sizeof got];
    size_t width = expected_width(whole->dtype, whole->op);
    struct nested nested;
    begin_nested(&nested, whole->dtype, whole->op, whole->divisor);
    add_host(&nested, layout, host);
    nested.reduction.makes_partial = true;
    reduce_in_two(isa, nested.reduction, partials[host], width, random);
    reduce_in_two(ISA_SCALAR, nested.reduction, got, width, random);
    CHECK_THAT(memcmp(partials[host], got, ACROSS_BYTES * width) == 0, "isa %d, %s of %s", isa,
               op_name(whole->op), dtype_name(whole->dtype));
    return partials[host];
}

/* The owner's host reads its own ranks' data, and so does every host in a small call, for which
 * `owner` is -1. A rank that is alone sends its data as it is. */
static void check_owner(enum isa isa, ferry_dtype dtype, ferry_op op, const struct layout *layout,
                        int owner, uint64_t *random) {
    struct nested nested;
    begin_nested(&nested, dtype, op, first_rank(layout, layout->hosts));
    for (int host = 0; host < layout->hosts; host++)
        if (owner < 0 || host == owner || layout->seats[host] == 1)
            add_host(&nested, layout, host);
        else
            add_input(&nested, make_partial(isa, &nested.reduction, layout, host, random),
                      first_rank(layout, host), ROLE_PARTIAL);
    reduce_in_two(isa, nested.reduction, got, 1, random);
    for (size_t at = 0; at < ACROSS_BYTES; at++)
        CHECK_THAT(got[at] == wanted[at], "isa %d, %s of %s, host %d of %d, byte %zu", isa,
                   op_name(op), dtype_name(dtype), owner, layout->hosts, at);

    /* In place. */
    int input = nested.reduction.ranks - 1;
    while (nested.roles[input] == ROLE_PARTIAL)
        input--;
    nested.inputs[input] = nested.reduction.output =
        memcpy(got, nested.inputs[input], ACROSS_BYTES);
    reduce_range(isa, &nested.reduction, 0, ACROSS_BYTES);
    CHECK(memcmp(got, wanted, ACROSS_BYTES) == 0);
}

static void check_across_hosts(enum isa isa, ferry_dtype dtype, ferry_op op, uint64_t *random) {
    static const struct layout layouts[] = {{2, {2, 2}}, {2, {3, 1}}, {4, {1, 3, 1, 4}}};
    size_t size = dtype_size(dtype);
    CHECK(partial_width(dtype, op) == expected_width(dtype, op));
    for (const struct layout *layout = layouts; layout < layouts + COUNT_OF(layouts); layout++) {
        fill_inputs(size, ACROSS_BYTES, random);
        for (size_t element = 0; element < ACROSS_BYTES / size; element++) {
            uint64_t bits =
                dtype_is_float(dtype)
                    ? expected_float(dtype, op, layout, element)
                    : expected_integer(dtype, op, first_rank(layout, layout->hosts), element);
            memcpy(wanted + element * size, &bits, size);
        }
        for (int owner = -1; owner < layout->hosts; owner++)
            check_owner(isa, dtype, op, layout, owner, random);
    }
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
    check_tails(isa);
    uint64_t random = 1;
    for (int dtype = 0; dtype < DTYPE_COUNT; dtype++)
        for (int op = 0; op < OP_COUNT; op++) {
            if (!dtype_has_op(dtype, op))
                continue;
            if (isa != ISA_SCALAR)
                compare_with_reference(isa, dtype, op, &random);
            check_across_hosts(isa, dtype, op, &random);
        }
    return 0;
}

/* The scalar reference, which defines a reduction's result one element at a time. */
#include "base/numbers.h"
#include "base/types.h"
#include "reduce/kernels.h"

#include <math.h>
#include <string.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "elements are read as low bytes");

static uint64_t load(const void *base, size_t at, size_t size) {
    const char *from = (const char *)base + at;
    uint64_t bits = 0;
    /* Branch on the size, as a memcpy of constant length compiles to one load. */
    if (size == 1)
        memcpy(&bits, from, 1);
    else if (size == 2)
        memcpy(&bits, from, 2);
    else if (size == 4)
        memcpy(&bits, from, 4);
    else
        memcpy(&bits, from, 8);
    return bits;
}

static double widen_small(struct small_float format, uint64_t bits) {
    uint32_t sign = 1U << (format.bits - 1);
    uint32_t code = (uint32_t)bits & (sign - 1);
    uint32_t one = 1U << format.mantissa_bits;
    int exponent = (int)(code / one);
    double magnitude = ldexp(exponent ? one + code % one : code,
                             MAX(exponent, 1) - format.bias - format.mantissa_bits);
    if (code > format.largest)
        magnitude = code == format.overflow && code != format.nan ? INFINITY : NAN;
    return bits & sign ? -magnitude : magnitude;
}

static uint64_t narrow_small(struct small_float format, double value) {
    if (isnan(value))
        return format.nan;
    uint32_t code = format.overflow;
    if (isfinite(value)) {
        int lowest = 1 - format.bias;
        int exponent = value == 0 ? lowest : MAX(ilogb(value), lowest);
        double units = rint(ldexp(fabs(value), format.mantissa_bits - exponent));
        /* A mantissa that rounds up to two carries into the exponent by itself. */
        code = ((uint32_t)(exponent - lowest) << format.mantissa_bits) + (uint32_t)units;
        code = MIN(code, format.overflow);
    }
    return signbit(value) && code != format.nan ? code | 1U << (format.bits - 1) : code;
}

static double widen(ferry_dtype dtype, uint64_t bits) {
    if (dtype == FERRY_FLOAT64) {
        double value;
        memcpy(&value, &bits, sizeof value);
        return value;
    }
    if (dtype == FERRY_FLOAT32) {
        float value;
        memcpy(&value, &bits, sizeof value);
        return value;
    }
    return widen_small(small_float_of(dtype), bits);
}

static uint64_t narrow(ferry_dtype dtype, double value) {
    uint64_t bits = 0;
    if (dtype == FERRY_FLOAT64) {
        memcpy(&bits, &value, sizeof value);
        return isnan(value) ? FLOAT64_NAN : bits;
    }
    if (dtype == FERRY_FLOAT32) {
        float single = (float)value;
        memcpy(&bits, &single, sizeof single);
        return isnan(value) ? FLOAT32_NAN : bits;
    }
    return narrow_small(small_float_of(dtype), value);
}

/* Rounds to the accumulator's type. A double has over twice the digits of a float, so computing in
 * double and then rounding gives exactly the float operation's result. */
static double accumulated(ferry_dtype dtype, double value) {
    return dtype == FERRY_FLOAT64 ? value : (float)value;
}

static double combine_floats(ferry_op op, double a, double b) {
    if (op == FERRY_PROD)
        return a * b;
    if (op != FERRY_MIN && op != FERRY_MAX)
        return a + b;
    if (isnan(a) || isnan(b))
        return NAN;
    bool a_is_lower = a < b || (a == b && signbit(a));
    return a_is_lower == (op == FERRY_MIN) ? a : b;
}

static double load_float(const struct reduction *reduction, int input, size_t element) {
    bool is_partial = input_is_partial(reduction, input);
    ferry_dtype dtype = is_partial ? accumulator_of(reduction->dtype) : reduction->dtype;
    size_t size = dtype_size(dtype);
    double value = widen(dtype, load(reduction->inputs[input], element * size, size));
    if (reduction->op != FERRY_PREMUL_SUM || is_partial)
        return value;
    return accumulated(dtype, value * accumulated(dtype, reduction->factors[input].real));
}

static uint64_t reduce_floats(const struct reduction *reduction, size_t element) {
    ferry_dtype dtype = reduction->dtype;
    ferry_op op = reduction->op;
    double total = 0;
    for (int first = 0, input; first < reduction->ranks; first = input) {
        double host = load_float(reduction, first, element);
        for (input = first + 1; input_follows(reduction, input); input++)
            host =
                accumulated(dtype, combine_floats(op, host, load_float(reduction, input, element)));
        total = first ? accumulated(dtype, combine_floats(op, total, host)) : host;
    }
    if (reduction->makes_partial)
        return narrow(accumulator_of(dtype), total);
    if (op == FERRY_AVG)
        total = accumulated(dtype, total / divisor_of(reduction));
    return narrow(dtype, total);
}

/* This type holds the exact sum of all ranks' values of any integer type. */
__extension__ typedef __int128 wide_integer;

static wide_integer combine_integers(ferry_op op, wide_integer a, wide_integer b) {
    uint64_t wrapped_product = (uint64_t)a * (uint64_t)b;
    switch (op) {
    case FERRY_PROD:
        return wrapped_product;
    case FERRY_MIN:
        return MIN(a, b);
    case FERRY_MAX:
        return MAX(a, b);
    case FERRY_BAND:
        return a & b;
    case FERRY_BOR:
        return a | b;
    case FERRY_BXOR:
        return a ^ b;
    default:
        return a + b;
    }
}

/* Returns the value of the type that has the same low bits. */
static wide_integer wrap(ferry_dtype dtype, wide_integer value) {
    wide_integer range = (wide_integer)1 << (8 * dtype_size(dtype));
    value &= range - 1;
    return dtype_is_signed_integer(dtype) && value >= range / 2 ? value - range : value;
}

static wide_integer load_integer(const struct reduction *reduction, int input, size_t element) {
    size_t size = dtype_size(reduction->dtype);
    bool is_partial = input_is_partial(reduction, input);
    wide_integer value, range = (wide_integer)1 << (8 * size);
    if (is_partial && reduction->op == FERRY_AVG) {
        memcpy(&value, (const char *)reduction->inputs[input] + element * sizeof value,
               sizeof value);
        /* Bound the value, so that a corrupted partial cannot overflow the total. */
        return value % (range * FERRY_MAX_RANKS);
    }
    value = wrap(reduction->dtype, load(reduction->inputs[input], element * size, size));
    if (reduction->dtype == FERRY_BOOL)
        value = value != 0;
    if (reduction->op != FERRY_PREMUL_SUM || is_partial)
        return value;
    return combine_integers(FERRY_PROD, value, reduction->factors[input].whole);
}

/* Integer operators are associative, so it does not matter which inputs share a host. */
static wide_integer reduce_integers(const struct reduction *reduction, size_t element) {
    wide_integer total = load_integer(reduction, 0, element);
    for (int input = 1; input < reduction->ranks; input++)
        total = combine_integers(reduction->op, total, load_integer(reduction, input, element));
    if (reduction->op == FERRY_WRAPPING_AVG)
        total = wrap(reduction->dtype, total);
    if ((reduction->op == FERRY_AVG || reduction->op == FERRY_WRAPPING_AVG) &&
        !reduction->makes_partial)
        total /= MAX(divisor_of(reduction), 1);
    return reduction->dtype == FERRY_BOOL ? total != 0 : total;
}

void reduce_scalar(const struct reduction *reduction, size_t begin, size_t end) {
    size_t size = dtype_size(reduction->dtype);
    size_t stored =
        size * (reduction->makes_partial ? partial_width(reduction->dtype, reduction->op) : 1);
    bool is_float = dtype_is_float(reduction->dtype);
    for (size_t element = begin / size; element < end / size; element++) {
        wide_integer bits =
            is_float ? reduce_floats(reduction, element) : reduce_integers(reduction, element);
        memcpy((char *)reduction->output + element * stored, &bits, stored);
    }
}

union factor factor_of_element(ferry_dtype dtype, const void *element) {
    uint64_t bits = load(element, 0, dtype_size(dtype));
    return dtype_is_float(dtype) ? (union factor){.real = widen(dtype, bits)}
                                 : (union factor){.whole = bits};
}

/* Reduces the slices in a block's scratch, to the same bits as src/reduce/scalar.c. */
#pragma once

#include "spin.h"

struct operands {
    LOCAL struct kernel_scratch *scratch; /* the result replaces the first slice */
    uint32_t ranks, slice_shift, bytes;
};

INLINE uint64_t load_element(struct operands in, uint32_t rank, uint32_t at, uint32_t shift) {
    LOCAL uint8_t *element = in.scratch->slices + (rank << in.slice_shift) + (at << shift);
    return shift == 0   ? *element
           : shift == 1 ? *(LOCAL uint16_t *)element
           : shift == 2 ? *(LOCAL uint32_t *)element
                        : *(LOCAL uint64_t *)element;
}

INLINE void store_element(struct operands in, uint32_t at, uint32_t shift, uint64_t bits) {
    LOCAL uint8_t *element = in.scratch->slices + (at << shift);
    if (shift == 0)
        *element = (uint8_t)bits;
    else if (shift == 1)
        *(LOCAL uint16_t *)element = (uint16_t)bits;
    else if (shift == 2)
        *(LOCAL uint32_t *)element = (uint32_t)bits;
    else
        *(LOCAL uint64_t *)element = bits;
}

/* ---- Floats of up to 32 bits ---- */

union float_bits {
    uint32_t bits;
    float value;
};

INLINE float float_of(uint32_t bits) {
    return (union float_bits){.bits = bits}.value;
}

INLINE uint32_t bits_of(float value) {
    return (union float_bits){.value = value}.bits;
}

enum { FLOAT_MANTISSA = 23, FLOAT_BIAS = 127, FLOAT_INFINITY = 0x7f800000 };

/* Codes leave the sign bit out. A larger value than the format has becomes `overflow`. */
struct format {
    uint32_t shift, mantissa, bias, overflow, nan;
};

INLINE struct format format_of(enum kernel_type type) {
    return type == KERNEL_E4M3FN     ? (struct format){0, 3, 7, 0x7f, 0x7f}
           : type == KERNEL_E5M2     ? (struct format){0, 2, 15, 0x7c, 0x7e}
           : type == KERNEL_FLOAT16  ? (struct format){1, 10, 15, 0x7c00, 0x7e00}
           : type == KERNEL_BFLOAT16 ? (struct format){1, 7, 127, 0x7f80, 0x7fc0}
                                     : (struct format){2, 23, 127, FLOAT_INFINITY, 0x7fc00000};
}

INLINE float widen(struct format format, uint32_t bits) {
    uint32_t width = 8U << format.shift, code = bits & ((1U << (width - 1)) - 1);
    uint32_t moved = code << (FLOAT_MANTISSA - format.mantissa);
    if (format.bias == FLOAT_BIAS)
        return float_of(bits << (32 - width));
    /* The product moves the exponent to a float's bias, and is exact for denormals too. */
    uint32_t magnitude =
        bits_of(float_of(moved) * float_of((2 * FLOAT_BIAS - format.bias) << FLOAT_MANTISSA));
    if (code >= format.overflow)
        magnitude = FLOAT_INFINITY | (code > format.overflow || code == format.nan);
    return float_of(magnitude | bits >> (width - 1) << 31);
}

/* Rounds to the nearest, and ties to even. */
INLINE uint32_t narrow(struct format format, float value) {
    uint32_t magnitude = bits_of(value) & ~(1U << 31), dropped = FLOAT_MANTISSA - format.mantissa;
    uint32_t rebias = (FLOAT_BIAS - format.bias) << FLOAT_MANTISSA, code = magnitude;
    if (magnitude > FLOAT_INFINITY)
        return format.nan;
    if (rebias && magnitude < rebias + (1U << FLOAT_MANTISSA)) {
        /* The last bit of this float is worth the format's smallest denormal, so the sum rounds. */
        uint32_t anchor = rebias + ((dropped + 1) << FLOAT_MANTISSA);
        code = bits_of(float_of(magnitude) + float_of(anchor)) - anchor;
    } else if (dropped) {
        code = (magnitude - rebias + (1U << (dropped - 1)) - 1 + (magnitude >> dropped & 1)) >>
               dropped;
    }
    code = code < format.overflow ? code : format.overflow;
    return code == format.nan ? code : code | bits_of(value) >> 31 << ((8U << format.shift) - 1);
}

/* A NaN wins, and -0 is below 0. */
#define COMBINE_FLOATS(op, a, b, a_is_negative)                                                    \
    ((op) == KERNEL_PROD                                                      ? (a) * (b)          \
     : ((op) != KERNEL_MIN && (op) != KERNEL_MAX) || (a) != (a) || (b) != (b) ? (a) + (b)          \
     : ((a) < (b) || ((a) == (b) && (a_is_negative))) == ((op) == KERNEL_MIN) ? (a)                \
                                                                              : (b))

INLINE void reduce_floats(struct operands in, struct format format, enum kernel_op op) {
    FOR_LANES (at, in.bytes >> format.shift) {
        float total = 0;
        for (uint32_t rank = 0; rank < in.ranks; rank++) {
            float value = widen(format, (uint32_t)load_element(in, rank, at, format.shift));
            if (op == KERNEL_PREMUL_SUM)
                value *= float_of((uint32_t)in.scratch->factors[rank]);
            total = rank ? COMBINE_FLOATS(op, total, value, bits_of(total) >> 31) : value;
        }
        /* OpenCL does not round the division of floats correctly, but that of doubles. */
        if (op == KERNEL_AVG)
            total = (float)((double)total / in.ranks);
        store_element(in, at, format.shift, narrow(format, total));
    }
}

/* Sums a whole unit at a time, which may go past the data's end. A unit has up to 8 elements. */
INLINE void sum_floats(struct operands in, struct format format) {
    uint32_t width = 8U << format.shift, count = KERNEL_UNIT_BYTES >> format.shift;
    FOR_LANES (at, (in.bytes + KERNEL_UNIT_BYTES - 1) / KERNEL_UNIT_BYTES) {
        LOCAL unit *first = (LOCAL unit *)in.scratch->slices + at;
        /* Adding to -0 changes no value. */
        float totals[8] = {-0.0F, -0.0F, -0.0F, -0.0F, -0.0F, -0.0F, -0.0F, -0.0F};
        uint64_t halves[2] = {0, 0};
        ROLLED
        for (uint32_t rank = 0; rank < in.ranks; rank++) {
            unit bits = first[(rank << in.slice_shift) / KERNEL_UNIT_BYTES];
            UNROLLED
            for (uint32_t i = 0; i < 8; i++) {
                uint64_t element = (i < count / 2 ? bits[0] : bits[1]) >> i * width % 64;
                if (i < count)
                    totals[i] += widen(format, (uint32_t)element & ~0U >> (32 - width));
            }
        }
        UNROLLED
        for (uint32_t i = 0; i < 8; i++)
            if (i < count)
                halves[i >= count / 2] |= (uint64_t)narrow(format, totals[i]) << i * width % 64;
        *first = (unit){halves[0], halves[1]};
    }
}

/* ---- Doubles ---- */

union double_bits {
    uint64_t bits;
    double value;
};

INLINE void reduce_doubles(struct operands in, enum kernel_op op) {
    FOR_LANES (at, in.bytes / sizeof(double)) {
        union double_bits total = {0};
        for (uint32_t rank = 0; rank < in.ranks; rank++) {
            double value = (union double_bits){load_element(in, rank, at, 3)}.value;
            if (op == KERNEL_PREMUL_SUM)
                value *= (union double_bits){in.scratch->factors[rank]}.value;
            total.value = rank ? COMBINE_FLOATS(op, total.value, value, total.bits >> 63) : value;
        }
        if (op == KERNEL_AVG)
            total.value /= in.ranks;
        store_element(in, at, 3, total.value != total.value ? 0x7ff8000000000000UL : total.bits);
    }
}

/* ---- Integers, as 64 bits that wrap ---- */

/* Returns the value of the type that has the same low bits. */
INLINE uint64_t wrap_integer(uint64_t bits, enum kernel_type type, uint32_t shift) {
    uint64_t sign = (uint64_t)1 << ((8U << shift) - 1), value = bits & (2 * sign - 1);
    return type == KERNEL_BOOL ? value != 0 : type == KERNEL_SIGNED ? (value ^ sign) - sign : value;
}

INLINE uint64_t combine_integers(enum kernel_op op, uint64_t a, uint64_t b, bool is_signed) {
    bool a_is_lower = is_signed ? (int64_t)a < (int64_t)b : a < b;
    if (op == KERNEL_MIN || op == KERNEL_MAX)
        return a_is_lower == (op == KERNEL_MIN) ? a : b;
    return op == KERNEL_PROD   ? a * b
           : op == KERNEL_BAND ? a & b
           : op == KERNEL_BOR  ? a | b
           : op == KERNEL_BXOR ? a ^ b
                               : a + b;
}

/* Divides the exact sum, whose bits above the 64 of `low` are `high`, and rounds toward zero. */
INLINE uint64_t divide_wide(int64_t high, uint64_t low, uint32_t divisor) {
    bool is_negative = high < 0;
    uint64_t rest = is_negative ? ~(uint64_t)high + !low : (uint64_t)high, quotient = 0;
    low = is_negative ? 0 - low : low;
    for (int bit = 48; bit >= 0; bit -= 16) {
        uint32_t part = (uint32_t)rest << 16 | (uint32_t)(low >> bit & 0xffff);
        quotient = quotient << 16 | part / divisor;
        rest = part % divisor;
    }
    return is_negative ? 0 - quotient : quotient;
}

INLINE void reduce_integers(struct operands in, enum kernel_type type, uint32_t shift,
                            enum kernel_op op) {
    bool is_signed = type == KERNEL_SIGNED;
    FOR_LANES (at, in.bytes >> shift) {
        uint64_t total = 0;
        int64_t high = 0;
        for (uint32_t rank = 0; rank < in.ranks; rank++) {
            uint64_t value = wrap_integer(load_element(in, rank, at, shift), type, shift);
            if (op == KERNEL_PREMUL_SUM)
                value *= in.scratch->factors[rank];
            high += (total + value < value) - (is_signed && value >> 63);
            total = rank ? combine_integers(op, total, value, is_signed) : value;
        }
        if (op == KERNEL_WRAPPING_AVG) {
            total = wrap_integer(total, type, shift);
            high = -(int64_t)(is_signed && total >> 63);
        }
        if (op == KERNEL_AVG || op == KERNEL_WRAPPING_AVG)
            total = divide_wide(high, total, in.ranks);
        store_element(in, at, shift, type == KERNEL_BOOL ? total != 0 : total);
    }
}

/* ---- All types ---- */

INLINE uint64_t own_factor(const struct kernel_collective *launch) {
    uint64_t at = launch->scalar;
    if (!at)
        return launch->factor;
    uint64_t bits = launch->element_shift == 0   ? *DEVICE(uint8_t, at)
                    : launch->element_shift == 1 ? *DEVICE(uint16_t, at)
                    : launch->element_shift == 2 ? *DEVICE(uint32_t, at)
                                                 : *DEVICE(uint64_t, at);
    if (launch->type < KERNEL_E4M3FN || launch->type == KERNEL_FLOAT64)
        return bits;
    return bits_of(widen(format_of((enum kernel_type)launch->type), (uint32_t)bits));
}

/* The sums that models use get code of their own, in which the format is a constant. */
INLINE void reduce_scratch(struct operands in, enum kernel_type type, uint32_t shift,
                           enum kernel_op op) {
    if (op == KERNEL_SUM && type == KERNEL_BFLOAT16)
        sum_floats(in, format_of(KERNEL_BFLOAT16));
    else if (op == KERNEL_SUM && type == KERNEL_FLOAT16)
        sum_floats(in, format_of(KERNEL_FLOAT16));
    else if (op == KERNEL_SUM && type == KERNEL_FLOAT32)
        sum_floats(in, format_of(KERNEL_FLOAT32));
    else if (type == KERNEL_FLOAT64)
        reduce_doubles(in, op);
    else if (type >= KERNEL_E4M3FN)
        reduce_floats(in, format_of(type), op);
    else
        reduce_integers(in, type, shift, op);
}

/* Facts about element types and operators. */
#pragma once

#include "ferry.h"

enum { DTYPE_COUNT = FERRY_FLOAT4_E2M1FN_X2 + 1, OP_COUNT = FERRY_WRAPPING_AVG + 1 };

/* What FERRY_PREMUL_SUM multiplies a rank's input by. A double cannot hold every 64-bit integer. */
union factor {
    double real;    /* for floating-point types */
    uint64_t whole; /* for integers, whose products wrap */
};

size_t dtype_size(ferry_dtype dtype);
const char *dtype_name(ferry_dtype dtype);
bool dtype_is_float(ferry_dtype dtype);
bool dtype_is_signed_integer(ferry_dtype dtype);
bool dtype_has_op(ferry_dtype dtype, ferry_op op);
/* Returns true if data that is sent as one type may be received as the other. */
bool dtypes_match(ferry_dtype a, ferry_dtype b);
/* For an integer type, `number` must be whole and fit 64 signed bits. */
union factor factor_of_number(ferry_dtype dtype, double number);
const char *op_name(ferry_op op);

/* Across hosts a reduction has two levels: each host's ranks in order, and then the hosts in order.
 * An input is either a rank's own data or a partial. A partial is the reduction of one host's
 * ranks, not yet divided or rounded to a narrower type. */
enum role { ROLE_FIRST_OF_HOST, ROLE_NEXT_OF_HOST, ROLE_PARTIAL };

enum { WIDEST_PARTIAL = 16 };
/* Returns how many times wider an element of a partial is than one of the data. */
size_t partial_width(ferry_dtype dtype, ferry_op op);

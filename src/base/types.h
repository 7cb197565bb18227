/* Facts about element types and operators. */
#pragma once

#include "ferry.h"

enum { DTYPE_COUNT = FERRY_FLOAT64 + 1, OP_COUNT = FERRY_BXOR + 1 };

size_t dtype_size(ferry_dtype dtype);
const char *dtype_name(ferry_dtype dtype);
bool dtype_is_float(ferry_dtype dtype);
bool dtype_is_signed_integer(ferry_dtype dtype);
bool dtype_has_op(ferry_dtype dtype, ferry_op op);
const char *op_name(ferry_op op);

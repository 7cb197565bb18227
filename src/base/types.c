#include "base/types.h"

#include "base/numbers.h"

enum family { BOOLEAN, SIGNED, UNSIGNED, FLOATING, MOVED_ONLY };

static const struct {
    const char *name;
    size_t size;
    enum family family;
} dtypes[DTYPE_COUNT] = {
    [FERRY_BOOL] = {"bool", 1, BOOLEAN},
    [FERRY_INT8] = {"int8", 1, SIGNED},
    [FERRY_UINT8] = {"uint8", 1, UNSIGNED},
    [FERRY_INT16] = {"int16", 2, SIGNED},
    [FERRY_UINT16] = {"uint16", 2, UNSIGNED},
    [FERRY_INT32] = {"int32", 4, SIGNED},
    [FERRY_UINT32] = {"uint32", 4, UNSIGNED},
    [FERRY_INT64] = {"int64", 8, SIGNED},
    [FERRY_UINT64] = {"uint64", 8, UNSIGNED},
    [FERRY_FLOAT8_E4M3FN] = {"float8_e4m3fn", 1, FLOATING},
    [FERRY_FLOAT8_E5M2] = {"float8_e5m2", 1, FLOATING},
    [FERRY_FLOAT16] = {"float16", 2, FLOATING},
    [FERRY_BFLOAT16] = {"bfloat16", 2, FLOATING},
    [FERRY_FLOAT32] = {"float32", 4, FLOATING},
    [FERRY_FLOAT64] = {"float64", 8, FLOATING},
    [FERRY_FLOAT8_E4M3FNUZ] = {"float8_e4m3fnuz", 1, MOVED_ONLY},
    [FERRY_FLOAT8_E5M2FNUZ] = {"float8_e5m2fnuz", 1, MOVED_ONLY},
    [FERRY_FLOAT8_E8M0FNU] = {"float8_e8m0fnu", 1, MOVED_ONLY},
    [FERRY_FLOAT4_E2M1FN_X2] = {"float4_e2m1fn_x2", 1, MOVED_ONLY},
};

size_t dtype_size(ferry_dtype dtype) {
    return dtypes[dtype].size;
}

const char *dtype_name(ferry_dtype dtype) {
    return dtypes[dtype].name;
}

bool dtype_is_float(ferry_dtype dtype) {
    return dtypes[dtype].family == FLOATING;
}

bool dtype_is_signed_integer(ferry_dtype dtype) {
    return dtypes[dtype].family == SIGNED;
}

bool dtype_has_op(ferry_dtype dtype, ferry_op op) {
    if (dtypes[dtype].family == MOVED_ONLY)
        return false;
    if (op == FERRY_AVG || op == FERRY_PREMUL_SUM)
        return dtype != FERRY_BOOL;
    if (op == FERRY_WRAPPING_AVG)
        return dtype != FERRY_BOOL && !dtype_is_float(dtype);
    if (op == FERRY_BAND || op == FERRY_BOR || op == FERRY_BXOR)
        return !dtype_is_float(dtype);
    return true;
}

bool dtypes_match(ferry_dtype a, ferry_dtype b) {
    return a == b || a == FERRY_UINT8 || b == FERRY_UINT8;
}

union factor factor_of_number(ferry_dtype dtype, double number) {
    return dtype_is_float(dtype) ? (union factor){.real = number}
                                 : (union factor){.whole = (uint64_t)(int64_t)number};
}

const char *op_name(ferry_op op) {
    static const char *const names[OP_COUNT] = {
        "sum", "prod", "min", "max", "avg", "premul_sum", "band", "bor", "bxor", "wrapping_avg",
    };
    return names[op];
}

size_t partial_width(ferry_dtype dtype, ferry_op op) {
    size_t least = dtype_is_float(dtype) ? sizeof(float) : op == FERRY_AVG ? WIDEST_PARTIAL : 1;
    return MAX(least / MAX(dtype_size(dtype), 1), 1);
}

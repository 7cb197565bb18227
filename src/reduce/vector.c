/* The vector kernels. The build compiles this file once for each instruction set, and names the
 * entry point through REDUCE_ENTRY. */
#include "reduce/vector_floats.h"

/* Applies `op` to float vectors. MIN and MAX combine bits: equal numbers differ at most in the sign
 * of zero, and a lane of all ones is a NaN. */
#define FLOAT_OP(op, a, b)                                                                         \
    ((op) == FERRY_PROD  ? (vector)((a) * (b))                                                     \
     : (op) == FERRY_MIN ? CHOOSE((a) < (b), a, CHOOSE((b) < (a), b, (vector)(a) | (vector)(b)))   \
     : (op) == FERRY_MAX ? CHOOSE((a) > (b), a, CHOOSE((b) > (a), b, (vector)(a) & (vector)(b))) | \
                               ~(vector)(((a) <= (b)) | ((a) > (b)))                               \
                         : (vector)((a) + (b)))

/* In MIN, or-ing the bits of a NaN into anything leaves a NaN. */
KERNEL vector combine_floats(ferry_dtype dtype, ferry_op op, vector a, vector b) {
    if (dtype == FERRY_FLOAT64)
        return FLOAT_OP(op, (f64v)a, (f64v)b);
    return FLOAT_OP(op, (f32v)a, (f32v)b);
}

KERNEL vector premultiplied(ferry_dtype dtype, ferry_op op, const struct reduction *reduction,
                            int input, vector value) {
    if (op != FERRY_PREMUL_SUM)
        return value;
    double factor = reduction->factors[input].real;
    return dtype == FERRY_FLOAT64 ? (vector)((f64v)value * factor)
                                  : (vector)((f32v)value * (float)factor);
}

/* Division is slow. The inverse of a power of two is exact, so it gives the same bits. */
KERNEL vector averaged(ferry_dtype dtype, ferry_op op, vector total, int ranks) {
    if (op != FERRY_AVG)
        return total;
    if (dtype != FERRY_FLOAT64 && !(ranks & (ranks - 1)))
        return (vector)((f32v)total * (f32v)power_of_two(-__builtin_ctz((unsigned)ranks)));
    return dtype == FERRY_FLOAT64 ? (vector)((f64v)total / (double)ranks)
                                  : (vector)((f32v)total / (float)ranks);
}

KERNEL vector load_term(ferry_dtype dtype, ferry_op op, const struct reduction *reduction, int rank,
                        size_t at, int part) {
    return premultiplied(dtype, op, reduction, rank,
                         load_part(dtype, reduction->inputs[rank], at, part));
}

KERNEL void add_term(ferry_dtype dtype, ferry_op op, const struct reduction *reduction, int rank,
                     size_t at, vector *total) {
    UNROLLED
    for (int part = 0; part < parts_of(dtype); part++)
        total[part] =
            combine_floats(dtype, op, total[part], load_term(dtype, op, reduction, rank, at, part));
}

KERNEL void reduce_floats(ferry_dtype dtype, ferry_op op, const struct reduction *reduction,
                          size_t at) {
    int ranks = reduction->ranks;
    vector total[MAX_PARTS];
    UNROLLED
    for (int part = 0; part < parts_of(dtype); part++)
        total[part] = load_term(dtype, op, reduction, 0, at, part);
    if (__builtin_constant_p(ranks)) {
#pragma GCC unroll 8
        for (int rank = 1; rank < ranks; rank++)
            add_term(dtype, op, reduction, rank, at, total);
    } else {
        for (int rank = 1; rank < ranks; rank++)
            add_term(dtype, op, reduction, rank, at, total);
    }
    UNROLLED
    for (int part = 0; part < parts_of(dtype); part++)
        total[part] = averaged(dtype, op, total[part], ranks);
    store_parts(dtype, reduction->output, at, total);
    if (reduction->copy)
        store_parts(dtype, reduction->copy, at, total);
}

enum { MAX_UNROLLED_RANKS = 8 };

/* With a constant number of ranks, the inputs' addresses stay in registers. */
KERNEL size_t sum_floats(ferry_dtype dtype, int ranks, const struct reduction *reduction, size_t at,
                         size_t end) {
    const void *inputs[MAX_UNROLLED_RANKS];
    memcpy(inputs, reduction->inputs, (size_t)ranks * sizeof *inputs);
    struct reduction sum = {
        .ranks = ranks, inputs, .output = reduction->output, .copy = reduction->copy};
    for (; at + VECTOR_BYTES <= end; at += VECTOR_BYTES)
        reduce_floats(dtype, FERRY_SUM, &sum, at);
    return at;
}

KERNEL vector load_input(ferry_dtype dtype, ferry_op op, const struct reduction *reduction,
                         int input, size_t at) {
    const void *base = reduction->inputs[input];
    if (reduction->roles[input] == ROLE_PARTIAL)
        return vector_load(base, at * (size_t)parts_of(dtype));
    return premultiplied(dtype, op, reduction, input, load_in_order(dtype, base, at));
}

/* Reduces as many elements as fill one vector of accumulators. */
KERNEL void reduce_across_hosts(ferry_dtype dtype, ferry_op op, const struct reduction *reduction,
                                size_t at) {
    vector total = {0};
    for (int first = 0, input; first < reduction->ranks; first = input) {
        vector host = load_input(dtype, op, reduction, first, at);
        for (input = first + 1; input_follows(reduction, input); input++)
            host = combine_floats(dtype, op, host, load_input(dtype, op, reduction, input, at));
        total = first ? combine_floats(dtype, op, total, host) : host;
    }
    if (reduction->makes_partial)
        store_in_order(accumulator_of(dtype), reduction->output, at * (size_t)parts_of(dtype),
                       total);
    else
        store_in_order(dtype, reduction->output, at,
                       averaged(dtype, op, total, reduction->divisor));
}

/* Applies `op` to integer vectors. Sums and products use the unsigned type, so that they wrap. */
#define INTEGER_OP(op, ordered, wrapping, a, b)                                                    \
    ((op) == FERRY_SUM    ? (vector)((wrapping)(a) + (wrapping)(b))                                \
     : (op) == FERRY_PROD ? (vector)((wrapping)(a) * (wrapping)(b))                                \
     : (op) == FERRY_MIN  ? CHOOSE((ordered)(a) < (ordered)(b), a, b)                              \
                          : CHOOSE((ordered)(a) > (ordered)(b), a, b))

KERNEL vector combine_integers(ferry_dtype dtype, ferry_op op, vector a, vector b) {
    if (op == FERRY_BAND)
        return a & b;
    if (op == FERRY_BOR)
        return a | b;
    if (op == FERRY_BXOR)
        return a ^ b;
    switch (dtype) {
    case FERRY_BOOL:
        return op == FERRY_SUM || op == FERRY_MAX ? a | b : a & b;
    case FERRY_INT8:
        return INTEGER_OP(op, i8v, u8v, a, b);
    case FERRY_UINT8:
        return INTEGER_OP(op, u8v, u8v, a, b);
    case FERRY_INT16:
        return INTEGER_OP(op, i16v, u16v, a, b);
    case FERRY_UINT16:
        return INTEGER_OP(op, u16v, u16v, a, b);
    case FERRY_INT32:
        return INTEGER_OP(op, i32v, u32v, a, b);
    case FERRY_UINT32:
        return INTEGER_OP(op, u32v, u32v, a, b);
    case FERRY_INT64:
        return INTEGER_OP(op, i64v, u64v, a, b);
    default:
        return INTEGER_OP(op, u64v, u64v, a, b);
    }
}

KERNEL vector load_integers(ferry_dtype dtype, const void *base, size_t at) {
    vector bits = vector_load(base, at);
    return dtype == FERRY_BOOL ? (vector)(((u8v)bits != 0) & 1) : bits;
}

KERNEL void reduce_integers(ferry_dtype dtype, ferry_op op, const struct reduction *reduction,
                            size_t at) {
    vector total = load_integers(dtype, reduction->inputs[0], at);
    for (int rank = 1; rank < reduction->ranks; rank++)
        total =
            combine_integers(dtype, op, total, load_integers(dtype, reduction->inputs[rank], at));
    vector_store(reduction->output, at, total);
    if (reduction->copy)
        vector_store(reduction->copy, at, total);
}

KERNEL size_t reduce_vectors(ferry_dtype dtype, ferry_op op, const struct reduction *shared,
                             size_t at, size_t end) {
    bool is_float = dtype >= FERRY_FLOAT8_E4M3FN;
    /* Integer averages need wider sums, and are rare enough to leave to the reference. */
    if (is_float ? op >= FERRY_BAND : op == FERRY_AVG || op == FERRY_PREMUL_SUM)
        return at;
    /* Use a local copy, so that the compiler knows that no store changes it. */
    const struct reduction reduction = *shared;
    if (is_float && reduction.roles) {
        for (size_t step = VECTOR_BYTES / parts_of(dtype); at + step <= end; at += step)
            reduce_across_hosts(dtype, op, &reduction, at);
        return at;
    }
    /* The usual sums have loops of their own. 8-bit floats spend their time in conversions. */
    if (is_float && op == FERRY_SUM && parts_of(dtype) <= 2) {
        if (reduction.ranks == 2)
            return sum_floats(dtype, 2, &reduction, at, end);
        if (reduction.ranks == 4)
            return sum_floats(dtype, 4, &reduction, at, end);
        if (reduction.ranks == MAX_UNROLLED_RANKS)
            return sum_floats(dtype, MAX_UNROLLED_RANKS, &reduction, at, end);
    }
    for (; at + VECTOR_BYTES <= end; at += VECTOR_BYTES)
        if (is_float)
            reduce_floats(dtype, op, &reduction, at);
        else
            reduce_integers(dtype, op, &reduction, at);
    return at;
}

#define WITH_OP(op)                                                                                \
    case op:                                                                                       \
        return reduce_vectors(dtype, op, reduction, begin, end)

KERNEL size_t reduce_type(ferry_dtype dtype, const struct reduction *reduction, size_t begin,
                          size_t end) {
    switch (reduction->op) {
        WITH_OP(FERRY_SUM);
        WITH_OP(FERRY_PROD);
        WITH_OP(FERRY_MIN);
        WITH_OP(FERRY_MAX);
        WITH_OP(FERRY_AVG);
        WITH_OP(FERRY_PREMUL_SUM);
        WITH_OP(FERRY_BAND);
        WITH_OP(FERRY_BOR);
        WITH_OP(FERRY_BXOR);
    default:
        return begin;
    }
}

/* Each type has a function of its own. In one large function, the compiler spills loop counters. */
#define DEFINE_KERNEL(type)                                                                        \
    static size_t reduce_##type(const struct reduction *reduction, size_t begin, size_t end) {     \
        return reduce_type(FERRY_##type, reduction, begin, end);                                   \
    }
DEFINE_KERNEL(BOOL)
DEFINE_KERNEL(INT8)
DEFINE_KERNEL(UINT8)
DEFINE_KERNEL(INT16)
DEFINE_KERNEL(UINT16)
DEFINE_KERNEL(INT32)
DEFINE_KERNEL(UINT32)
DEFINE_KERNEL(INT64)
DEFINE_KERNEL(UINT64)
DEFINE_KERNEL(FLOAT8_E4M3FN)
DEFINE_KERNEL(FLOAT8_E5M2)
DEFINE_KERNEL(FLOAT16)
DEFINE_KERNEL(BFLOAT16)
DEFINE_KERNEL(FLOAT32)
DEFINE_KERNEL(FLOAT64)

typedef size_t type_kernel(const struct reduction *reduction, size_t begin, size_t end);
#define ROW(type) [FERRY_##type] = reduce_##type
/* The other types have no operator. */
static type_kernel *const kernels[DTYPE_COUNT] = {
    ROW(BOOL),        ROW(INT8),    ROW(UINT8),    ROW(INT16),   ROW(UINT16),
    ROW(INT32),       ROW(UINT32),  ROW(INT64),    ROW(UINT64),  ROW(FLOAT8_E4M3FN),
    ROW(FLOAT8_E5M2), ROW(FLOAT16), ROW(BFLOAT16), ROW(FLOAT32), ROW(FLOAT64),
};

static inline size_t reduce_whole_vectors(const struct reduction *reduction, size_t begin,
                                          size_t end) {
    type_kernel *kernel = kernels[reduction->dtype];
    return kernel ? kernel(reduction, begin, end) : begin;
}

_Static_assert(FERRY_MAX_HOSTS <= FERRY_MAX_HOST_RANKS,
               "without roles, hosts are inputs as ranks are");

/* Reduces a tail by padding it to a vector. The scalar reference takes many times as long for one
 * small float as a kernel takes for a vector. */
static size_t reduce_padded(const struct reduction *reduction, size_t begin, size_t end) {
    vector tails[FERRY_MAX_HOST_RANKS];
    const void *inputs[FERRY_MAX_HOST_RANKS];
    for (int rank = 0; rank < reduction->ranks; rank++) {
        tails[rank] = vector_load_first(reduction->inputs[rank], begin, end - begin);
        inputs[rank] = &tails[rank];
    }
    vector total;
    struct reduction padded = {reduction->dtype, reduction->op,      reduction->ranks,
                               inputs,           reduction->factors, .output = &total};
    if (!reduce_whole_vectors(&padded, 0, VECTOR_BYTES))
        return begin;
    vector_store_first(reduction->output, begin, total, end - begin);
    if (reduction->copy)
        vector_store_first(reduction->copy, begin, total, end - begin);
    return end;
}

size_t REDUCE_ENTRY(const struct reduction *reduction, size_t begin, size_t end) {
    if (end - begin >= VECTOR_BYTES || reduction->roles)
        begin = reduce_whole_vectors(reduction, begin, end);
    bool has_tail = begin < end && end - begin < VECTOR_BYTES && !reduction->roles;
    return has_tail ? reduce_padded(reduction, begin, end) : begin;
}

/* The scalar reference has tests of its own. These check that every path gives its bits. */
#include "base/types.h"
#include "comm/comm.h"
#include "graphs.h"
#include "reduce/reduce.h"
#include "suite.h"

static void reduce_by_host(ferry_dtype dtype, ferry_op op, uint32_t *const inputs[],
                           const union factor *factors, void *output, size_t bytes) {
    const struct topology *topology = &comm->arena.topology;
    const void *sorted[FERRY_MAX_RANKS];
    union factor sorted_factors[FERRY_MAX_RANKS];
    enum role roles[FERRY_MAX_RANKS];
    for (int position = 0; position < size; position++) {
        int peer = topology->at_position[position];
        sorted[position] = inputs[peer];
        sorted_factors[position] = factors[peer];
        roles[position] = topology->local_rank_of[peer] ? ROLE_NEXT_OF_HOST : ROLE_FIRST_OF_HOST;
    }
    struct reduction whole = {
        dtype, op,   size, sorted, sorted_factors, output, topology->hosts > 1 ? roles : NULL,
        false, size, NULL};
    reduce_range(ISA_SCALAR, &whole, 0, bytes);
}

static uint64_t infinity_of(ferry_dtype dtype) {
    static const uint64_t infinities[DTYPE_COUNT] = {[FERRY_FLOAT8_E5M2] = 0x7c,
                                                     [FERRY_FLOAT16] = 0x7c00,
                                                     [FERRY_BFLOAT16] = 0x7f80,
                                                     [FERRY_FLOAT32] = 0x7f800000,
                                                     [FERRY_FLOAT64] = UINT64_C(0x7ff) << 52};
    return infinities[dtype];
}

/* At a third of the positions all ranks have a zero or a denormal, and at another third any special
 * value. Random bits would seldom be one, let alone on all ranks. */
static void fill_operands(uint32_t *words, size_t count, ferry_dtype dtype, int of_rank, int salt) {
    size_t width = dtype_size(dtype);
    uint64_t sign = UINT64_C(1) << (8 * width - 1), infinity = infinity_of(dtype);
    const uint64_t specials[] = {0, 0, 1, 3, infinity, infinity - 1, infinity + 1, sign - 1};
    fill_pattern(words, count, of_rank, salt);
    for (size_t at = 0; at < count * sizeof *words / width; at++) {
        uint32_t random = pattern(of_rank, salt + 1, at);
        size_t choices = at % 3 == 1 ? 4 : COUNT_OF(specials);
        uint64_t bits = specials[random % choices] ^ (random >> 31) * sign;
        if (at % 3)
            memcpy((char *)words + at * width, &bits, width);
    }
}

/* With `skips_first` the call leaves an element out, so that its address and its count are odd. */
static void check_arithmetic(struct buffer buffer, ferry_dtype dtype, ferry_op op, bool skips_first,
                             bool is_captured) {
    size_t bytes = buffer.count * sizeof(uint32_t), skipped = skips_first * dtype_size(dtype);
    uint32_t *inputs[FERRY_MAX_RANKS] = {0}, *expected = allocate(bytes);
    double numbers[FERRY_MAX_RANKS];
    union factor factors[FERRY_MAX_RANKS];
    for (int peer = 0; peer < size; peer++) {
        inputs[peer] = allocate(bytes);
        fill_operands(inputs[peer], buffer.count, dtype, peer, (int)op);
        numbers[peer] = dtype_is_float(dtype) ? 0.3 * (peer + 1) : peer - 2;
        factors[peer] = factor_of_number(dtype, numbers[peer]);
    }
    reduce_by_host(dtype, op, inputs, factors, expected, bytes);
    memcpy(expected, inputs[rank], skipped);
    memcpy(buffer.host, inputs[rank], bytes);
    buffer_push(buffer);
    struct graph *graph = NULL;
    char *at = (char *)buffer.at + skipped;
    CALL_OR_REPLAY(&graph, is_captured,
                   OK(ferry_all_reduce(at, at, (bytes - skipped) / dtype_size(dtype), dtype, op,
                                       comm, OPTIONS(.factor = &numbers[rank]))));
    buffer_pull(buffer);
    CHECK_THAT(memcmp(buffer.host, expected, bytes) == 0, "%s of %s in %zu bytes", op_name(op),
               dtype_name(dtype), bytes);
    graph_destroy(graph);
    for (int peer = 0; peer < FERRY_MAX_RANKS; peer++)
        free(inputs[peer]);
    free(expected);
}

static void check_all_arithmetic(bool is_captured) {
    for (size_t count = 38; count < 20000; count *= 250) {
        struct buffer buffer = buffer_aligned(count);
        for (int dtype = 0; dtype < DTYPE_COUNT; dtype++)
            for (int op = 0; op < OP_COUNT; op++)
                if (dtype_has_op(dtype, op))
                    check_arithmetic(buffer, dtype, op, (count == 38) == is_captured, is_captured);
        buffer_free(buffer);
    }
}

CASE(types_and_operators, ANYWHERE) {
    check_all_arithmetic(false);
}

CASE(replayed_types_and_operators, NEEDS_KERNELS) {
    check_all_arithmetic(true);
}

/* ---- Scalars ---- */

/* Each call has another scalar, which the stream writes just before it. More calls are in flight
 * than the arena has places for scalars. */
static void check_scalars(ferry_dtype dtype, bool is_on_device, bool is_captured) {
    enum { CALLS = 8, WORDS = 38 };
    struct buffer scalar = buffer_poisoned(2), data = buffer_poisoned(WORDS);
    struct buffer scalars = buffer_poisoned(2 * (size_t)CALLS),
                  results = buffer_poisoned((size_t)WORDS * CALLS);
    uint32_t *inputs[FERRY_MAX_RANKS] = {0}, expected[CALLS][WORDS];
    for (int peer = 0; peer < size; peer++) {
        inputs[peer] = allocate(sizeof *expected);
        fill_operands(inputs[peer], WORDS, dtype, peer, 0);
    }
    for (size_t call = 0; call < CALLS; call++) {
        union factor factors[FERRY_MAX_RANKS];
        for (int peer = 0; peer < size; peer++) {
            uint32_t element[2];
            fill_operands(element, 2, dtype, peer, (int)call + 1);
            factors[peer] = factor_of_element(dtype, element);
        }
        fill_operands(scalars.host + 2 * call, 2, dtype, rank, (int)call + 1);
        reduce_by_host(dtype, FERRY_PREMUL_SUM, inputs, factors, expected[call], sizeof *expected);
    }
    memcpy(data.host, inputs[rank], sizeof *expected);
    buffer_push(data);
    buffer_push(scalars);
    struct buffer out = buffer_poisoned(WORDS);
    struct graph *graph = NULL;
    for (size_t call = 0; call < CALLS; call++) {
        if (is_on_device)
            OK(DEVICE_CALL(owner, copy, stream, scalar.at, scalars.at + 2 * call, 8,
                           FERRY_ON_DEVICE));
        uint32_t *to = is_captured ? out.at : results.at + WORDS * call;
        CALL_OR_REPLAY(
            &graph, is_captured,
            OK(ferry_all_reduce(
                data.at, to, sizeof *expected / dtype_size(dtype), dtype, FERRY_PREMUL_SUM, comm,
                OPTIONS(.scalar = is_on_device ? scalar.at : scalars.host + 2 * call,
                        .flags = is_on_device ? FERRY_SCALAR_ON_DEVICE : 0))));
        if (is_captured)
            OK(DEVICE_CALL(owner, copy, stream, results.at + WORDS * call, to, sizeof *expected,
                           FERRY_ON_DEVICE));
    }
    buffer_pull(results);
    CHECK_THAT(memcmp(results.host, expected, sizeof expected) == 0, "%s", dtype_name(dtype));
    graph_destroy(graph);
    for (int peer = 0; peer < FERRY_MAX_RANKS; peer++)
        free(inputs[peer]);
    struct buffer all[] = {scalar, data, scalars, results, out};
    for (size_t i = 0; i < COUNT_OF(all); i++)
        buffer_free(all[i]);
}

static void check_all_scalars(bool is_on_device, bool is_captured) {
    for (int dtype = 0; dtype < DTYPE_COUNT; dtype++)
        if (dtype_has_op(dtype, FERRY_PREMUL_SUM))
            check_scalars(dtype, is_on_device, is_captured);
}

CASE(scalars_on_the_host, ANYWHERE) {
    check_all_scalars(false, false);
}

CASE(scalars_on_the_device, DEVICE_ONLY) {
    check_all_scalars(true, false);
}

CASE(replayed_scalars_on_the_device, NEEDS_KERNELS) {
    check_all_scalars(true, true);
}

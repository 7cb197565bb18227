/* Holds the kernels' arithmetic to the CPU's scalar reference, bit for bit. */
#include "one_lane.h"

#include "check.h"
#include "device/kernels/arithmetic.h"
#include "plan/kernel.h"
#include "reduce/reduce.h"

#include <inttypes.h>

enum { SLICE_BYTES = KERNEL_SLOT_BYTES / KERNEL_MAX_RANKS, MAX_EDGES = 36 };

/* Columns of one value from each rank, which are compared a slice at a time. */
static struct {
    ferry_dtype dtype;
    ferry_op op;
    int ranks;
    size_t size, bytes;
    union factor factors[KERNEL_MAX_RANKS];
    struct kernel_collective launches[KERNEL_MAX_RANKS];
    _Alignas(uint64_t) uint8_t inputs[KERNEL_MAX_RANKS][SLICE_BYTES];
} batch;

static uint64_t columns_compared, random_state;

static uint64_t element_at(const uint8_t *slice, size_t at) {
    uint64_t bits = 0;
    memcpy(&bits, slice + at, batch.size);
    return bits;
}

static void compare_batch(void) {
    static struct kernel_scratch scratch;
    _Alignas(uint64_t) uint8_t wanted[SLICE_BYTES];
    const void *inputs[KERNEL_MAX_RANKS];
    for (int rank = 0; rank < batch.ranks; rank++) {
        inputs[rank] = batch.inputs[rank];
        memcpy(scratch.slices + (size_t)rank * SLICE_BYTES, inputs[rank], batch.bytes);
        scratch.factors[rank] = batch.launches[rank].factor;
    }
    const struct kernel_collective *launch = &batch.launches[0];
    reduce_scratch((struct operands){&scratch, launch->size, (uint32_t)__builtin_ctz(SLICE_BYTES),
                                     (uint32_t)batch.bytes},
                   launch->type, launch->element_shift, launch->op);
    struct reduction reduction = {batch.dtype, batch.op,      batch.ranks,
                                  inputs,      batch.factors, .output = wanted};
    reduce_range(ISA_SCALAR, &reduction, 0, batch.bytes);
    bool differs = memcmp(scratch.slices, wanted, batch.bytes) != 0;
    for (size_t at = 0; differs && at < batch.bytes; at += batch.size)
        CHECK_THAT(element_at(scratch.slices, at) == element_at(wanted, at),
                   "%s of %s on %d ranks, from %" PRIx64 " and %" PRIx64 " on, gives %" PRIx64
                   " for %" PRIx64,
                   op_name(batch.op), dtype_name(batch.dtype), batch.ranks,
                   element_at(batch.inputs[0], at), element_at(batch.inputs[1], at),
                   element_at(scratch.slices, at), element_at(wanted, at));
    columns_compared += batch.bytes / batch.size;
    batch.bytes = 0;
}

static void add_column(const uint64_t *values) {
    for (int rank = 0; rank < batch.ranks; rank++)
        memcpy(batch.inputs[rank] + batch.bytes, &values[rank], batch.size);
    batch.bytes += batch.size;
    if (batch.bytes == SLICE_BYTES)
        compare_batch();
}

/* The first rank gives `first`, and all others give `rest`. */
static void add_pair(uint64_t first, uint64_t rest) {
    uint64_t values[KERNEL_MAX_RANKS] = {first};
    for (int rank = 1; rank < batch.ranks; rank++)
        values[rank] = rest;
    add_column(values);
}

/* Each turn gives the ranks other factors. Some round, overflow or vanish as floats. */
static double factor_of(int rank, int turn) {
    static const double floats[] = {1 + 0x1p-12, -1, 0.1, 0x1p-140, 3, 1e39, -0.0, 1e-300, 0.5};
    static const double integers[] = {3, -1, 0x1p62, 0, -0x1p63 + 1024, 255, 0x1p32 + 1, 1, -128};
    size_t index = (size_t)(rank + turn) % COUNT_OF(floats);
    return batch.op != FERRY_PREMUL_SUM  ? 1
           : dtype_is_float(batch.dtype) ? floats[index]
                                         : integers[index];
}

/* The planner turns the type and the factors into the kernel's. */
static void plan_batch(int ranks, int turn) {
    const struct limits limits = {.kernel_blocks = 2};
    uint64_t lengths[KERNEL_MAX_RANKS], to[KERNEL_MAX_RANKS], from[KERNEL_MAX_RANKS];
    const char *send[KERNEL_MAX_RANKS] = {0};
    char *recv[KERNEL_MAX_RANKS] = {0};
    batch.ranks = ranks;
    for (int rank = 0; rank < ranks; rank++)
        lengths[rank] = SLICE_BYTES;
    for (int rank = 0; rank < ranks; rank++) {
        batch.factors[rank] = factor_of_number(batch.dtype, factor_of(rank, turn));
        struct plan plan = {.descriptor = {.kind = KIND_ALL_REDUCE,
                                           .dtype = batch.dtype,
                                           .op = batch.op,
                                           .factor = batch.factors[rank]},
                            .limits = &limits,
                            .rank = rank,
                            .size = ranks,
                            .blocks = {to, from}};
        plan_set_lengths(&plan, lengths);
        kernel_plan_collective(&plan, send, recv, &batch.launches[rank]);
    }
}

/* ---- Values ---- */

static int mantissa_bits(void) {
    static const int bits[DTYPE_COUNT] = {
        [FERRY_FLOAT8_E4M3FN] = 3, [FERRY_FLOAT8_E5M2] = 2, [FERRY_FLOAT16] = 10,
        [FERRY_BFLOAT16] = 7,      [FERRY_FLOAT32] = 23,    [FERRY_FLOAT64] = 52};
    return dtype_is_float(batch.dtype) ? bits[batch.dtype] : 4 * (int)batch.size;
}

/* Lists the codes around zero, the smallest normal, one, half of one's last bit, infinity and the
 * quiet NaN, with both signs. As integers, they include the extremes. */
static size_t list_edges(uint64_t *edges) {
    uint64_t sign = UINT64_C(1) << (8 * batch.size - 1), normal = UINT64_C(1) << mantissa_bits();
    uint64_t one = sign / 2 - normal, tie = one - (uint64_t)(mantissa_bits() + 1) * normal;
    const uint64_t centres[] = {0, normal, one, tie, sign - normal, sign - normal / 2};
    size_t count = 0;
    for (size_t i = 0; i < COUNT_OF(centres); i++)
        for (uint64_t code = centres[i] - 1; code != centres[i] + 2; code++) {
            edges[count++] = code;
            edges[count++] = code ^ sign;
        }
    return count;
}

/* Values of a like size with short mantissas make ties and cancellation common. */
static uint64_t value_near(uint64_t base) {
    uint64_t bits = next_random(&random_state), choice = next_random(&random_state);
    uint64_t low = (UINT64_C(4) << mantissa_bits()) - 1, sign = UINT64_C(1) << (8 * batch.size - 1);
    return (base ^ (bits & (low | sign))) & ~((low >> 2) >> choice % (mantissa_bits() + 1U));
}

static void add_random_columns(const uint64_t *edges, size_t edge_count) {
    for (int column = 0; column < 6000; column++) {
        uint64_t values[KERNEL_MAX_RANKS], base = next_random(&random_state);
        for (int rank = 0; rank < batch.ranks; rank++) {
            uint64_t bits = next_random(&random_state);
            values[rank] = column % 3 == 0   ? bits
                           : column % 3 == 1 ? edges[bits % edge_count]
                                             : value_near(base);
        }
        add_column(values);
    }
}

/* Adds every pair of 8-bit values, or every 16-bit value with a few partners. */
static void add_every_value(const uint64_t *edges, size_t edge_count) {
    for (uint64_t code = 0; code < 65536; code++) {
        if (batch.size == 1) {
            add_pair(code & 0xff, code >> 8);
            continue;
        }
        add_pair(code, value_near(code));
        add_pair(edges[next_random(&random_state) % edge_count], code);
        for (size_t i = 0; batch.ranks == 2 && dtype_is_float(batch.dtype) && i < edge_count; i++)
            add_pair(code, edges[i]);
    }
}

static void compare_on(int ranks) {
    uint64_t edges[MAX_EDGES];
    size_t edge_count = list_edges(edges);
    for (int turn = 0; turn < (batch.op == FERRY_PREMUL_SUM ? 9 : 1); turn++) {
        plan_batch(ranks, turn);
        for (size_t i = 0; i < edge_count * edge_count; i++)
            add_pair(edges[i / edge_count], edges[i % edge_count]);
        add_random_columns(edges, edge_count);
        if (batch.size <= 2 && !turn && (ranks <= 3 || batch.op == FERRY_AVG))
            add_every_value(edges, edge_count);
        compare_batch();
    }
}

int main(void) {
    for (batch.dtype = 0; (int)batch.dtype < DTYPE_COUNT; batch.dtype++)
        for (batch.op = 0; (int)batch.op < OP_COUNT; batch.op++) {
            batch.size = dtype_size(batch.dtype);
            for (int ranks = 1; ranks <= KERNEL_MAX_RANKS; ranks++)
                if (dtype_has_op(batch.dtype, batch.op))
                    compare_on(ranks);
        }
    printf("%" PRIu64 " results\n", columns_compared);
    return 0;
}

/* NCCL's collectives, types and operators. */
#include "graphs.h"
#include "nccl.h"

/* `in` has a block for each rank, whose salt is that rank. */
static void check_collectives(ncclComm_t nccl, size_t count, bool replays) {
    struct buffer in = buffer_poisoned(count * size), out[9];
    int root = size - 1;
    for (int peer = 0; peer < size; peer++)
        fill_pattern(in.host + count * peer, count, rank, peer);
    buffer_push(in);
    for (size_t i = 0; i < COUNT_OF(out); i++)
        out[i] = i == 8 ? buffer_with_pattern(count, 5) : buffer_poisoned(i < 5 ? count : in.count);
    if (replays)
        capture_begin(stream);
    NCCL(ncclAllReduce(in.at, out[0].at, count, ncclUint32, ncclSum, nccl, stream));
    NCCL(ncclReduce(in.at, IS_LAST ? out[1].at : NULL, count, ncclUint32, ncclSum, root, nccl,
                    stream));
    NCCL(ncclReduceScatter(in.at, out[2].at, count, ncclUint32, ncclSum, nccl, stream));
    NCCL(ncclBroadcast(IS_LAST ? in.at : NULL, out[3].at, count, ncclUint32, root, nccl, stream));
    NCCL(ncclScatter(in.at, out[4].at, count, ncclUint32, root, nccl, stream));
    NCCL(ncclAllGatherConfig(in.at, out[5].at, count, ncclUint32, nccl, stream,
                             SIZED(ncclCollConfig_t, .maxCTAs = 2)));
    NCCL(ncclAlltoAll(in.at, out[6].at, count, ncclUint32, nccl, stream));
    NCCL(ncclGather(in.at, out[7].at, count, ncclUint32, root, nccl, stream));
    NCCL(ncclBcast(out[8].at, count, ncclUint32, root, nccl, stream));
    if (replays) {
        struct graph *graph = capture_end(stream);
        graph_launch(graph, stream);
        graph_destroy(graph);
    }
    for (size_t i = 0; i < COUNT_OF(out); i++)
        buffer_pull(out[i]);
    check_sum(out[0].host, count, 0);
    IS_LAST ? check_sum(out[1].host, count, 0) : check_poison(out[1].host, count);
    check_sum(out[2].host, count, rank);
    check_pattern(out[3].host, count, root, 0);
    check_pattern(out[4].host, count, root, rank);
    for (int peer = 0; peer < size; peer++) {
        check_pattern(out[5].host + count * peer, count, peer, 0);
        check_pattern(out[6].host + count * peer, count, peer, rank);
        IS_LAST ? check_pattern(out[7].host + count * peer, count, peer, 0)
                : check_poison(out[7].host, in.count);
    }
    check_pattern(out[8].host, count, root, 5);
    for (size_t i = 0; i < COUNT_OF(out); i++)
        buffer_free(out[i]);
    buffer_free(in);
}

CASE(nccl_collectives, NCCL_CASE) {
    ncclComm_t nccl = nccl_open();
    check_collectives(nccl, 7, false);
    check_collectives(nccl, 20011, false);
    nccl_close(nccl);
}

CASE(nccl_collectives_in_a_graph, NCCL_CASE | NEEDS_KERNELS) {
    ncclComm_t nccl = nccl_open();
    check_collectives(nccl, 1001, true);
    nccl_close(nccl);
}

/* Rank 0 gives `first`, rank 1 `second`, and all others `neutral`. */
static const struct known {
    ncclDataType_t type;
    ncclRedOp_t op;
    size_t bytes;
    uint64_t first, second, neutral, result;
} known[] = {
    {ncclInt8, ncclMax, 1, 0xff, 2, 0x80, 2},
    {ncclUint8, ncclMax, 1, 0xff, 2, 0, 0xff},
    {ncclInt32, ncclMin, 4, 0xffffffff, 2, 7, 0xffffffff},
    {ncclUint32, ncclMin, 4, 0xffffffff, 2, 7, 2},
    {ncclInt64, ncclMin, 8, UINT64_MAX, 2, 7, UINT64_MAX},
    {ncclUint64, ncclMin, 8, UINT64_MAX, 2, 7, 2},
    {ncclUint64, ncclProd, 8, 3, 5, 1, 15},
    /* 1.5 + 2 */
    {ncclFloat16, ncclSum, 2, 0x3e00, 0x4000, 0, 0x4300},
    {ncclBfloat16, ncclSum, 2, 0x3fc0, 0x4000, 0, 0x4060},
    {ncclFloat32, ncclSum, 4, 0x3fc00000, 0x40000000, 0, 0x40600000},
    {ncclFloat64, ncclSum, 8, 0x3ff8000000000000, 0x4000000000000000, 0, 0x400c000000000000},
    {ncclFloat8e4m3, ncclSum, 1, 0x3c, 0x40, 0, 0x46},
    {ncclFloat8e5m2, ncclSum, 1, 0x3e, 0x40, 0, 0x43},
    /* The average of 1, 3 and any number of 2s */
    {ncclFloat32, ncclAvg, 4, 0x3f800000, 0x40400000, 0x40000000, 0x40000000},
    /* The sum wraps before it is divided. */
    {ncclUint8, ncclAvg, 1, 200, 56, 0, 0},
};

static uint64_t reduce_one(ncclComm_t nccl, uint64_t bits, size_t bytes, ncclDataType_t type,
                           ncclRedOp_t op) {
    struct buffer buffer = buffer_poisoned(2);
    memcpy(buffer.host, &bits, bytes);
    buffer_push(buffer);
    NCCL(ncclAllReduce(buffer.at, buffer.at, 1, type, op, nccl, stream));
    buffer_pull(buffer);
    bits = 0;
    memcpy(&bits, buffer.host, bytes);
    buffer_free(buffer);
    return bits;
}

CASE(nccl_types_and_operators, NCCL_CASE | NEEDS_PEERS) {
    ncclComm_t nccl = nccl_open();
    for (const struct known *row = known; row < known + COUNT_OF(known); row++) {
        uint64_t own = rank == 0 ? row->first : rank == 1 ? row->second : row->neutral;
        CHECK_THAT(reduce_one(nccl, own, row->bytes, row->type, row->op) == row->result, "row %td",
                   row - known);
    }
    nccl_close(nccl);
}

CASE(nccl_premul_sum_keeps_all_bits_of_a_host_scalar, NCCL_CASE) {
    ncclComm_t nccl = nccl_open();
    uint64_t scalar = UINT64_C(0xfedcba9876543211) + (uint64_t)rank, expected = 0;
    for (uint64_t peer = 0; peer < (uint64_t)size; peer++)
        expected += (UINT64_C(0xfedcba9876543211) + peer) * (peer + 3);
    ncclRedOp_t op;
    NCCL(ncclRedOpCreatePreMulSum(&op, &scalar, ncclUint64, ncclScalarHostImmediate, nccl));
    scalar = 0;
    CHECK(op >= ncclNumOps &&
          reduce_one(nccl, (uint64_t)rank + 3, sizeof scalar, ncclUint64, op) == expected);
    NCCL(ncclRedOpDestroy(op, nccl));
    nccl_close(nccl);
}

/* The operator is destroyed before the group ends, and the scalar is written after it is made. */
CASE(nccl_premul_sum_reads_a_device_scalar_late, NCCL_CASE) {
    ncclComm_t nccl = nccl_open();
    struct buffer scalar = buffer_poisoned(1), data = buffer_with_pattern(30001, 0);
    ncclRedOp_t op;
    NCCL(ncclRedOpCreatePreMulSum(&op, scalar.at, ncclUint32, ncclScalarDevice, nccl));
    NCCL(ncclGroupStart());
    NCCL(ncclAllReduce(data.at, data.at, data.count, ncclUint32, op, nccl, stream));
    NCCL(ncclRedOpDestroy(op, nccl));
    buffer_refill(scalar, 1);
    NCCL(ncclGroupEnd());
    buffer_pull(data);
    for (size_t at = 0; at < data.count; at++) {
        uint32_t expected = 0;
        for (int peer = 0; peer < size; peer++)
            expected += pattern(peer, 1, 0) * pattern(peer, 0, at);
        CHECK(data.host[at] == expected);
    }
    buffer_free(scalar);
    buffer_free(data);
    nccl_close(nccl);
}

/* This is vLLM's uneven all-gather. Rank 0 has no rows, and only some ranks make its empty call. */
CASE(nccl_groups_nest_and_drop_empty_calls, NCCL_CASE) {
    enum { ROW = 700 };
    ncclComm_t nccl = nccl_open();
    struct buffer own = buffer_poisoned(ROW * (size_t)size),
                  all = buffer_poisoned(own.count * size);
    NCCL(ncclGroupStart());
    for (int root = rank % 2; root < size; root++) {
        NCCL(ncclGroupStart());
        NCCL(ncclBroadcast(own.at, all.at + own.count * root, ROW * (size_t)root, ncclUint32, root,
                           nccl, stream));
        NCCL(ncclGroupEnd());
    }
    buffer_refill(own, 2); /* nothing has started yet */
    NCCL(ncclGroupEnd());
    buffer_pull(all);
    for (int root = 0; root < size; root++)
        check_pattern(all.host + own.count * root, ROW * (size_t)root, root, 2);
    buffer_free(own);
    buffer_free(all);
    nccl_close(nccl);
}

CASE(nccl_moves_misaligned_data, NCCL_CASE) {
    ncclComm_t nccl = nccl_open();
    struct buffer in = buffer_with_pattern(9, 0), out = buffer_poisoned(9);
    uint32_t expected[9];
    fill_pattern(expected, 9, 0, 0);
    NCCL(ncclBroadcast((char *)in.at + 1, (char *)out.at + rank % 2, 4, ncclFloat64, 0, nccl,
                       stream));
    buffer_pull(out);
    CHECK(memcmp((char *)out.host + rank % 2, (char *)expected + 1, 4 * sizeof(double)) == 0);
    buffer_free(in);
    buffer_free(out);
    nccl_close(nccl);
}

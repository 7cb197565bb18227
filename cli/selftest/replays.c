/* The three kinds of job that fail under Intel's XCCL. */
#include "selftest/tensors.h"

#define BF16 FERRY_BFLOAT16
#define LARGE_TENSOR_BYTES (16 * MIB)
enum { MAX_TENSORS = 64 };

static ferry_result sum_and_check(const struct worker *worker, struct tensor tensor, int salt) {
    TRY(tensor_fill(worker, tensor, worker->rank, salt));
    TRY(tensor_sum(worker, tensor, tensor, worker->compute));
    return tensor_check(worker, tensor, SUM_OF_RANKS, salt, "a sum");
}

/* Does what DDP does with a model: broadcasts all tensors, and then sums them all in one group. */
static ferry_result replay_large_tensors(const struct worker *worker) {
    ferry_options options = worker_options(worker);
    struct tensor tensors[MAX_TENSORS];
    int64_t count = MAX_TENSORS;
    if (worker->memory_share)
        count = CLAMP((int64_t)(worker->memory_share / 4 / LARGE_TENSOR_BYTES), 2, MAX_TENSORS);
    TRY(ferry_all_reduce(&count, &count, 1, FERRY_INT64, FERRY_MIN, worker->comm, NULL));
    for (int i = 0; i < count; i++) {
        TRY(tensor_allocate(worker, LARGE_TENSOR_BYTES / 2, &tensors[i]));
        char *at = tensors[i].at;
        TRY(tensor_fill(worker, tensors[i], worker->rank, i));
        TRY(ferry_broadcast(at, at, tensors[i].count, BF16, i % worker->size, worker->comm,
                            &options));
        TRY(tensor_check(worker, tensors[i], i % worker->size, i, "a broadcast"));
        TRY(tensor_fill(worker, tensors[i], worker->rank, MAX_TENSORS + i));
    }
    TRY(ferry_group_start());
    for (int i = 0; i < count; i++)
        TRY(ferry_all_reduce(tensors[i].at, tensors[i].at, tensors[i].count, BF16, FERRY_SUM,
                             worker->comm, &options));
    TRY(ferry_group_end(NULL));
    for (int i = 0; i < count; i++) {
        TRY(tensor_check(worker, tensors[i], SUM_OF_RANKS, MAX_TENSORS + i, "a sum"));
        tensor_free(worker, tensors[i]);
    }
    return FERRY_OK;
}

/* The second round has new blocks at the same addresses, as after empty_cache(). */
static ferry_result replay_virtual_memory(const struct worker *worker) {
    struct segments segments;
    TRY(segments_reserve(&segments, worker->driver, worker->index));
    for (int round = 0; round < 2; round++) {
        TRY(segments_map(&segments));
        TRY(sum_and_check(worker, (struct tensor){segments.base + 514, 128 * MIB}, round));
        for (size_t block = 1; block < SEGMENT_COUNT; block++) {
            size_t count = (size_t)2 << block;
            struct tensor astride = {segments.base + block * SEGMENT_BYTES - count, count};
            TRY(sum_and_check(worker, astride, 2 * (int)block + round));
        }
        TRY(segments_unmap(&segments));
    }
    return segments_free(&segments);
}

enum side { ABOVE, BELOW, SIDES };

static int neighbour(const struct worker *worker, enum side side) {
    int rank = worker->rank + (side == ABOVE ? -1 : 1);
    return rank >= 0 && rank < worker->size ? rank : POISON;
}

static ferry_result post_rows(const struct worker *worker, const struct tensor rows[SIDES],
                              bool sends) {
    ferry_options options = worker_options(worker);
    for (enum side side = ABOVE; side < SIDES; side++) {
        int peer = neighbour(worker, side);
        if (peer != POISON)
            TRY(sends ? ferry_send(rows[side].at, rows[side].count, BF16, peer, worker->comm,
                                   &options)
                      : ferry_recv(rows[side].at, rows[side].count, BF16, peer, worker->comm,
                                   &options));
    }
    return FERRY_OK;
}

static ferry_result exchange_rows(const struct worker *worker, size_t count, bool sends_first,
                                  int salt) {
    struct tensor edges[SIDES], halos[SIDES];
    for (int side = ABOVE; side < SIDES; side++) {
        TRY(tensor_allocate(worker, count, &edges[side]));
        TRY(tensor_allocate(worker, count, &halos[side]));
        TRY(tensor_fill(worker, edges[side], worker->rank, SIDES * salt + side));
        TRY(tensor_fill(worker, halos[side], POISON, 0));
    }
    TRY(ferry_group_start());
    TRY(post_rows(worker, sends_first ? edges : halos, sends_first));
    TRY(post_rows(worker, sends_first ? halos : edges, !sends_first));
    TRY(ferry_group_end(NULL));
    for (int side = ABOVE; side < SIDES; side++) {
        TRY(tensor_check(worker, halos[side], neighbour(worker, side), SIDES * salt + !side,
                         "a received row"));
        tensor_free(worker, edges[side]);
        tensor_free(worker, halos[side]);
    }
    return FERRY_OK;
}

static ferry_result replay_halo_exchange(const struct worker *worker) {
    static const size_t counts[] = {2, 64, 40001, 16 * MIB + 3};
    for (int i = 0; i < 2 * (int)COUNT_OF(counts); i++)
        TRY(exchange_rows(worker, counts[i / 2], i % 2, i));
    return FERRY_OK;
}

const struct replay replays[REPLAY_COUNT] = {
    {"large-tensors", "broadcast and sum up to 64 tensors of 16 MiB", replay_large_tensors},
    {"virtual-memory", "sum 256 MiB over 13 physical blocks, remap, repeat", replay_virtual_memory},
    {"halo-exchange", "batched send and receive, 4 bytes to 32 MiB", replay_halo_exchange},
};

#include "base/numbers.h"
#include "base/types.h"
#include "bench/bench.h"
#include "terminal.h"

#include <stdlib.h>
#include <string.h>

/* Blocks repeat after a prime number of elements, so that no chunk or slot is a multiple of the
 * period. */
enum { PERIOD = 2039, PERIOD_BYTES = PERIOD * 8, WARM_UPS = 2, POISON = 0xff };

/* One size of one operation. A sample is a run of calls, each with an output of its own. */
struct trial {
    const struct bench *bench;
    size_t element_bytes, block_bytes, send_bytes, recv_bytes;
    int calls;
    char *host;                              /* room for the input, or for all outputs */
    char *send, *recv;                       /* where the calls find them */
    unsigned char (*patterns)[PERIOD_BYTES]; /* room for each rank's */
    void *graph;                             /* of the calls; NULL if they are eager */
};

static void make_pattern(const struct trial *trial, int rank, int block, unsigned char *pattern) {
    ferry_dtype dtype = trial->bench->dtype;
    uint64_t state = (uint64_t)rank * FERRY_MAX_HOST_RANKS + (uint64_t)block + 1;
    for (size_t i = 0; i < PERIOD * trial->element_bytes; i++) {
        state = state * 6364136223846793005U + 1442695040888963407U;
        pattern[i] = (unsigned char)(state >> 56) & (dtype == FERRY_BOOL ? 1 : 0xff);
        /* In every float type, these exponent bits make an ordinary number. */
        if (dtype_is_float(dtype) && (i + 1) % trial->element_bytes == 0)
            pattern[i] = (pattern[i] & 0x87) | 0x38;
    }
}

static void expect_pattern(const struct trial *trial, int block, unsigned char *pattern) {
    const struct bench *bench = trial->bench;
    const struct bench_op *op = bench->op;
    int their_block = op->splits ? bench->rank : 0;
    if (!op->reduces) {
        int sender = op->in_ring ? (bench->rank + bench->size - 1) % bench->size : block;
        make_pattern(trial, sender, their_block, pattern);
        return;
    }
    const void *inputs[FERRY_MAX_HOST_RANKS];
    for (int rank = 0; rank < bench->size; rank++) {
        make_pattern(trial, rank, their_block, trial->patterns[rank]);
        inputs[rank] = trial->patterns[rank];
    }
    inspect_reference_sum(bench->dtype, bench->size, inputs, PERIOD, pattern);
}

static ferry_result finish_device_work(const struct bench *bench, void *stream) {
    return bench->device ? inspect_drain(bench->device, stream, ETERNITY) : FERRY_OK;
}

static ferry_result transfer(const struct bench *bench, void *to, const void *from, size_t bytes,
                             ferry_direction direction) {
    if (bytes && bench->device)
        TRY(inspect_copy(bench->device, bench->streams[0], to, from, bytes, direction));
    else if (bytes && to != from)
        memcpy(to, from, bytes);
    return finish_device_work(bench, bench->streams[0]);
}

static ferry_result fill_input(const struct trial *trial) {
    unsigned char pattern[PERIOD_BYTES];
    size_t period = PERIOD * trial->element_bytes;
    for (size_t start = 0; start < trial->send_bytes; start += trial->block_bytes) {
        make_pattern(trial, trial->bench->rank, (int)(start / trial->block_bytes), pattern);
        for (size_t at = 0; at < trial->block_bytes; at += period)
            memcpy(trial->host + start + at, pattern, window_bytes(trial->block_bytes, at, period));
    }
    return transfer(trial->bench, trial->send, trial->host, trial->send_bytes, FERRY_TO_DEVICE);
}

static uint64_t count_wrong(const struct trial *trial, const char *block,
                            const unsigned char *pattern) {
    size_t period = PERIOD * trial->element_bytes;
    uint64_t wrong = 0;
    for (size_t at = 0; at < trial->block_bytes; at += period) {
        size_t bytes = window_bytes(trial->block_bytes, at, period);
        if (memcmp(block + at, pattern, bytes) != 0)
            for (size_t i = 0; i < bytes; i += trial->element_bytes)
                wrong += memcmp(block + at + i, pattern + i, trial->element_bytes) != 0;
    }
    return wrong;
}

static ferry_result check_outputs(const struct trial *trial, uint64_t *wrong) {
    TRY(transfer(trial->bench, trial->host, trial->recv, trial->recv_bytes * (size_t)trial->calls,
                 FERRY_TO_HOST));
    unsigned char pattern[PERIOD_BYTES];
    for (size_t start = 0; start < trial->recv_bytes; start += trial->block_bytes) {
        expect_pattern(trial, (int)(start / trial->block_bytes), pattern);
        for (size_t call = 0; call < (size_t)trial->calls; call++)
            *wrong += count_wrong(trial, trial->host + call * trial->recv_bytes + start, pattern);
    }
    return FERRY_OK;
}

static ferry_result make_calls(void *context, void *stream) {
    const struct trial *trial = context;
    const struct bench *bench = trial->bench;
    const ferry_options *options = FERRY_OPTIONS(.device = bench->device, .stream = stream);
    for (size_t call = 0; call < (size_t)trial->calls; call++)
        TRY(bench->op->call(bench, trial->send, trial->recv + call * trial->recv_bytes,
                            trial->block_bytes / trial->element_bytes, options));
    return FERRY_OK;
}

static ferry_result take_sample(struct trial *trial, double *microseconds, uint64_t *wrong) {
    const struct bench *bench = trial->bench;
    size_t all_outputs = trial->recv_bytes * (size_t)trial->calls;
    memset(trial->host, POISON, all_outputs);
    TRY(transfer(bench, trial->recv, trial->host, all_outputs, FERRY_TO_DEVICE));
    /* Two barriers: a rank that slept in the first is awake for the second, so all start
     * together. */
    TRY(ferry_barrier(bench->comm, NULL));
    TRY(ferry_barrier(bench->comm, NULL));
    int64_t start = clock_now();
    TRY(trial->graph ? inspect_graph_replay(bench->device, bench->compute, trial->graph)
                     : make_calls(trial, bench->compute));
    TRY(finish_device_work(bench, bench->compute));
    *microseconds = (double)(clock_now() - start) / MICROSECOND / trial->calls;
    /* Checking must not take the link or the cores from a rank that is still being timed. */
    TRY(ferry_barrier(bench->comm, NULL));
    return check_outputs(trial, wrong);
}

static int compare_doubles(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

ferry_result bench_median(const struct bench *bench, double *samples, int count, double *median) {
    TRY(ferry_all_reduce(samples, samples, (size_t)count, FERRY_FLOAT64, FERRY_MAX, bench->comm,
                         NULL));
    qsort(samples, (size_t)count, sizeof *samples, compare_doubles);
    *median = (samples[(count - 1) / 2] + samples[count / 2]) / 2;
    return FERRY_OK;
}

static ferry_result run_trial(struct trial *trial, struct bench_result *result) {
    const struct bench *bench = trial->bench;
    int count = bench->samples ? bench->samples : result->bytes > 16 * MIB ? 9 : 21;
    double samples[WARM_UPS + MAX_SAMPLES];
    TRY(fill_input(trial));
    if (bench->in_graph)
        TRY(inspect_graph_capture(bench->device, bench->compute, make_calls, trial, &trial->graph));
    for (int i = 0; i < WARM_UPS + count; i++) {
        if (bench->rank == 0)
            show_progress("%zu bytes: run %d of %d", result->bytes, i + 1, WARM_UPS + count);
        TRY(take_sample(trial, &samples[i], &result->wrong));
    }
    TRY(ferry_all_reduce(&result->wrong, &result->wrong, 1, FERRY_UINT64, FERRY_SUM, bench->comm,
                         NULL));
    return bench_median(bench, samples + WARM_UPS, count, &result->median_us);
}

static ferry_result allocate(struct trial *trial) {
    ferry_device *device = trial->bench->device;
    size_t all_outputs = trial->recv_bytes * (size_t)trial->calls;
    size_t host_bytes = round_up(MAX(trial->send_bytes, all_outputs) + 1, 4 * KIB);
    trial->patterns = calloc((size_t)trial->bench->size, sizeof *trial->patterns);
    trial->host = trial->patterns ? aligned_alloc(4 * KIB, host_bytes) : NULL;
    if (trial->host && device) {
        TRY(inspect_pin(device, trial->host, host_bytes));
        TRY(inspect_allocate(device, trial->send_bytes + 1, (void **)&trial->send));
        return inspect_allocate(device, all_outputs + 1, (void **)&trial->recv);
    }
    trial->send = aligned_alloc(4 * KIB, round_up(trial->send_bytes + 1, 4 * KIB));
    trial->recv = trial->host;
    return trial->host && trial->send ? FERRY_OK : fail_system("cannot allocate the buffers");
}

/* Freeing waits for every kernel of the process, so no rank may be in a call meanwhile. The host
 * collectives that end a trial and begin a sample see to that. */
static void release(struct trial *trial) {
    ferry_device *device = trial->bench->device;
    if (trial->graph)
        inspect_graph_destroy(device, trial->graph);
    if (trial->host && device) {
        inspect_free(device, trial->send);
        inspect_free(device, trial->recv);
        inspect_unpin(device, trial->host);
    } else {
        free(trial->send);
    }
    free(trial->host);
    free(trial->patterns);
}

static int calls_in_a_sample(const struct bench *bench, size_t bytes) {
    /* A graph's launch costs as much as several small calls, so its run is longer. */
    if (bench->in_graph)
        return (int)CLAMP(8 * MIB / (bytes + 1), 1, 100);
    return (int)CLAMP(MIB / (bytes + 1), 1, bench->device ? 10 : 100);
}

ferry_result bench_measure(const struct bench *bench, size_t bytes, struct bench_result *result) {
    const struct bench_op *op = bench->op;
    size_t ranks = (size_t)bench->size;
    size_t blocks = op->splits || op->gathers ? ranks : 1;
    struct trial trial = {.bench = bench, .element_bytes = dtype_size(bench->dtype)};
    if (bytes && !op->has_no_data)
        trial.block_bytes = MAX(bytes / blocks / trial.element_bytes, 1) * trial.element_bytes;
    if (!op->from_root || bench->rank == 0)
        trial.send_bytes = trial.block_bytes * (op->splits ? ranks : 1);
    if (!op->to_root || bench->rank == 0)
        trial.recv_bytes = trial.block_bytes * (op->gathers ? ranks : 1);
    *result = (struct bench_result){.bytes = trial.block_bytes * blocks,
                                    .block_bytes = trial.block_bytes};
    trial.calls = calls_in_a_sample(bench, result->bytes);

    ferry_result outcome = allocate(&trial);
    if (outcome == FERRY_OK)
        outcome = run_trial(&trial, result);
    release(&trial);
    return outcome;
}

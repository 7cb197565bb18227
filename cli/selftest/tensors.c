#include "selftest/tensors.h"

#include "base/random.h"
#include "rank_variables.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Values repeat after a prime number of elements, so that no chunk or block is a multiple of the
 * period. */
enum { PERIOD = 65521, PERIODS_AT_ONCE = 32 };
#define PERIOD_BYTES (PERIOD * sizeof(uint16_t))
#define HOST_BYTES round_up(PERIODS_AT_ONCE *PERIOD_BYTES, 64 * KIB)
/* The memory that a CPU rank plans with. It is small, as the size of a model matters only on a
 * card. */
#define HOST_MEMORY_SHARE (256 * MIB)

struct worker worker_plan(const struct report *report, int rank, int64_t step_timeout) {
    struct worker worker = {report->driver, .rank = rank, .size = report->ranks,
                            .memory_share = HOST_MEMORY_SHARE,
                            .timeout = step_timeout / WAITS_A_STEP};
    if (report->driver) {
        size_t sharers = divide_up((size_t)report->ranks, (size_t)cards_for_ranks(&report->cards));
        worker.index = card_of_rank(&report->cards, rank);
        worker.memory_share = report->cards.at[worker.index].memory_bytes / sharers;
    }
    return worker;
}

static void set_rank_variables(const struct worker *worker) {
    char address[48];
    snprintf(address, sizeof address, "selftest-%d", getppid());
    setenv("MASTER_ADDR", address, true);
    set_number("MASTER_PORT", worker->group, true);
    set_number("WORLD_SIZE", worker->size, true);
    set_number("RANK", worker->rank, true);
    unsetenv("LOCAL_WORLD_SIZE");
}

ferry_result worker_join(struct worker *worker) {
    set_rank_variables(worker);
    ferry_config config = {sizeof config, .timeout_ms = worker->timeout / MILLISECOND};
    worker->host = aligned_alloc(64 * KIB, HOST_BYTES);
    if (!worker->host)
        return fail_system("cannot allocate a buffer");
    if (worker->driver) {
        TRY(ferry_device_open(inspect_driver_name(worker->driver), worker->index, &worker->device));
        TRY(inspect_pin(worker->device, worker->host, HOST_BYTES));
        TRY(inspect_stream_create(worker->device, &worker->stream));
        TRY(inspect_compute_stream_create(worker->device, &worker->compute));
    }
    return ferry_comm_create_from_env(&worker->comm, &config);
}

ferry_result worker_leave(struct worker *worker) {
    TRY(ferry_comm_destroy(worker->comm));
    if (worker->device) {
        inspect_compute_stream_destroy(worker->device, worker->compute);
        inspect_stream_destroy(worker->device, worker->stream);
        inspect_unpin(worker->device, worker->host);
    }
    ferry_device_release(worker->device);
    free(worker->host);
    return FERRY_OK;
}

ferry_options worker_options(const struct worker *worker) {
    return *FERRY_OPTIONS(.device = worker->device, .stream = worker->compute);
}

/* The communicator's own timeout comes first, as its error names the rank that is missing. */
ferry_result worker_drain(const struct worker *worker) {
    if (worker->device)
        TRY(inspect_drain(worker->device, worker->compute, 2 * worker->timeout));
    return ferry_comm_error(worker->comm);
}

ferry_result worker_longest_since(const struct worker *worker, int64_t start, int64_t *longest) {
    *longest = clock_now() - start;
    return ferry_all_reduce(longest, longest, 1, FERRY_INT64, FERRY_MAX, worker->comm, NULL);
}

ferry_result tensor_sum(const struct worker *worker, struct tensor input, struct tensor output,
                        void *stream) {
    return ferry_all_reduce(input.at, output.at, input.count, FERRY_BFLOAT16, FERRY_SUM,
                            worker->comm,
                            FERRY_OPTIONS(.device = worker->device, .stream = stream));
}

ferry_result tensor_allocate(const struct worker *worker, size_t count, struct tensor *tensor) {
    size_t bytes = count * sizeof(uint16_t);
    tensor->count = count;
    if (worker->device)
        return inspect_allocate(worker->device, bytes, (void **)&tensor->at);
    tensor->at = malloc(bytes);
    return tensor->at ? FERRY_OK : fail_system("cannot allocate a tensor");
}

void tensor_free(const struct worker *worker, struct tensor tensor) {
    if (worker->device)
        inspect_free(worker->device, tensor.at);
    else
        free(tensor.at);
}

/* Rounds to nearest even, independently of the arithmetic under test. */
static uint16_t to_bfloat16(unsigned number) {
    float value = (float)number;
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return (uint16_t)((bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}

static unsigned from_bfloat16(uint16_t half) {
    uint32_t bits = (uint32_t)half << 16;
    float value;
    memcpy(&value, &bits, sizeof value);
    return (unsigned)value;
}

static const uint16_t *one_period(const struct worker *worker, int of_rank, int salt,
                                  size_t count) {
    static uint16_t values[PERIOD];
    static uint8_t addends[PERIOD];
    count = MIN(count, PERIOD);
    memset(values, of_rank == POISON ? 0xff : 0, count * sizeof *values);
    if (of_rank == POISON)
        return values;
    for (int rank = 0; rank < worker->size; rank++) {
        if (of_rank >= 0 && of_rank != rank)
            continue;
        random_fill(addends, count, (uint64_t)salt * FERRY_MAX_RANKS + (uint64_t)rank);
        for (size_t i = 0; i < count; i++)
            values[i] += addends[i];
    }
    for (size_t i = 0; i < count; i++)
        values[i] = to_bfloat16(values[i]);
    for (size_t i = 0; of_rank == SUM_OF_SUMS && i < count; i++)
        values[i] = to_bfloat16((unsigned)worker->size * from_bfloat16(values[i]));
    return values;
}

static ferry_result copy_now(const struct worker *worker, void *to, const void *from, size_t bytes,
                             ferry_direction direction) {
    if (!worker->device) {
        memcpy(to, from, bytes);
        return FERRY_OK;
    }
    TRY(inspect_copy(worker->device, worker->stream, to, from, bytes, direction));
    return inspect_drain(worker->device, worker->stream, worker->timeout);
}

ferry_result tensor_fill(const struct worker *worker, struct tensor tensor, int of_rank, int salt) {
    const uint16_t *period = one_period(worker, of_rank, salt, tensor.count);
    size_t bytes = tensor.count * sizeof *period, step = PERIODS_AT_ONCE * PERIOD_BYTES;
    for (size_t at = 0; at < MIN(bytes, step); at += PERIOD_BYTES)
        memcpy(worker->host + at, period, window_bytes(bytes, at, PERIOD_BYTES));
    for (size_t at = 0; at < bytes; at += step)
        TRY(copy_now(worker, tensor.at + at, worker->host, window_bytes(bytes, at, step),
                     FERRY_TO_DEVICE));
    return FERRY_OK;
}

ferry_result tensor_check(const struct worker *worker, struct tensor tensor, int of_rank, int salt,
                          const char *what) {
    TRY(worker_drain(worker));
    const uint16_t *period = one_period(worker, of_rank, salt, tensor.count);
    size_t bytes = tensor.count * sizeof *period, step = PERIODS_AT_ONCE * PERIOD_BYTES;
    for (size_t at = 0; at < bytes; at += PERIOD_BYTES) {
        if (at % step == 0) {
            /* Overwrite the buffer first. Every step holds the same values, so a copy that moved
             * nothing would otherwise pass. */
            memset(worker->host, 0xfe, window_bytes(bytes, at, step));
            TRY(copy_now(worker, worker->host, tensor.at + at, window_bytes(bytes, at, step),
                         FERRY_TO_HOST));
        }
        const uint16_t *got = (const uint16_t *)(worker->host + at % step);
        if (memcmp(got, period, window_bytes(bytes, at, PERIOD_BYTES)) == 0)
            continue;
        size_t i = 0;
        while (got[i] == period[i])
            i++;
        return fail(FERRY_DEVICE_ERROR, "%s is wrong: element %zu of %zu is 0x%04x, not 0x%04x",
                    what, at / sizeof *period + i, tensor.count, got[i], period[i]);
    }
    return FERRY_OK;
}

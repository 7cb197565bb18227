/* Times all-reduces on the path that the step's settings force. */
#include "selftest/kernel_steps.h"

#include <stdlib.h>

/* Ranks that share a card take milliseconds a call, so time bounds the samples too. */
#define TIME_A_SIZE (50 * MILLISECOND)
enum { MOST_SAMPLES = 31, MOST_CALLS = 16 };

const size_t timed_bytes[TIMED_SIZES] = {KIB,       10 * KIB,  32 * KIB, 64 * KIB, 66 * KIB,
                                         128 * KIB, 256 * KIB, MIB,      8 * MIB};

static int compare_times(const void *a, const void *b) {
    return (*(const int64_t *)a > *(const int64_t *)b) -
           (*(const int64_t *)a < *(const int64_t *)b);
}

static ferry_result time_size(const struct worker *worker, size_t bytes, bool in_graph,
                              double *median_us) {
    struct sums sums;
    int64_t samples[MOST_SAMPLES], warm_up, spent = 0;
    int count = 0;
    TRY(sums_create(worker, bytes, CLAMP(MIB / bytes, 1, MOST_CALLS), &sums));
    if (in_graph)
        TRY(sums_capture(&sums));
    TRY(sums_run(&sums, MOST_SAMPLES, &warm_up));
    for (; count < MOST_SAMPLES && spent < TIME_A_SIZE; count++) {
        TRY(sums_run(&sums, count, &samples[count]));
        spent += samples[count];
    }
    qsort(samples, (size_t)count, sizeof *samples, compare_times);
    int64_t median = samples[count / 2];
    *median_us = (double)median / MICROSECOND / (double)sums.calls;
    sums_free(&sums);
    return FERRY_OK;
}

ferry_result time_path(const struct worker *worker, struct step_run *run) {
    for (int i = 0; i < TIMED_SIZES; i++) {
        double median_us;
        TRY(time_size(worker, timed_bytes[i], run->step == STEP_CAPTURED, &median_us));
        if (worker->rank == 0)
            run->findings.median_us[run->step - STEP_HOST_ORDER][i] = median_us;
    }
    return FERRY_OK;
}

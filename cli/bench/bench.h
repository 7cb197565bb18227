/* `ferry bench`: bench.c reads the options and prints, ops.c knows the operations, measure.c times
 * and checks them, and link.c measures what they are compared with. */
#pragma once

#include "device/device.h"

enum { MOST_SIZES = 64, MOST_SAMPLES = 1000 };

/* One rank of a running benchmark. */
struct bench {
    const struct bench_op *op;
    ferry_dtype dtype;
    int samples; /* 0 to choose by size */
    ferry_comm *comm;
    int rank, size;
    ferry_device *device; /* NULL for the CPU */
    int cards;
    void *queues[QUEUE_COUNT];
};

struct bench_op {
    const char *name;
    ferry_result (*call)(const struct bench *bench, const void *send, void *recv, size_t count,
                         const ferry_options *options);
    bool splits;  /* sends a block for each rank */
    bool gathers; /* receives a block from each rank */
    bool reduces;
    bool from_root, to_root; /* the root is rank 0 */
    bool in_ring;            /* receives from the rank before */
    bool has_no_data;
    int bus_passes; /* nccl-tests scales by bus_passes * (N - 1) / N; 0 for no scaling */
};

/* Underscores, dashes and case do not matter. NULL if there is none. */
const struct bench_op *bench_find_op(const char *name);

struct bench_result {
    size_t bytes; /* of the larger buffer, as nccl-tests counts */
    double median_us;
    uint64_t wrong;    /* elements, over all ranks and all calls */
    double link_bytes; /* that the ranks together must move in the busier direction */
};

ferry_result bench_measure(const struct bench *bench, size_t bytes, struct bench_result *result);

/* Bytes a second in each direction, while both are busy, summed over the cards. For the CPU, the
 * sum over ranks that all run memcpy. */
ferry_result bench_link_rate(const struct bench *bench, double *rate);

/* The median of the samples, each taken from the rank that was slowest in it. */
ferry_result bench_median(const struct bench *bench, double *samples, int count, double *median);

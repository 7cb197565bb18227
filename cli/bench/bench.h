/* `ferry bench`: bench.c reads the options and prints, ranks.c starts the ranks, ops.c knows the
 * operations, measure.c times and checks them, link.c measures the links, and limit.c works out the
 * least time they allow. */
#pragma once

#include "inspect/inspect.h"

enum { MAX_SIZES = 64, MAX_SAMPLES = 1000 };
/* Timing the link takes a stream for each direction. Other copies use the first. */
enum { STREAM_UP, STREAM_DOWN, STREAM_COUNT };

/* One rank of a running benchmark. */
struct bench {
    const struct bench_op *op;
    ferry_dtype dtype;
    enum driver driver;
    bool in_graph;
    int samples; /* 0 to choose by size */
    ferry_comm *comm;
    int rank, size;
    ferry_device *device; /* NULL for the CPU */
    int cards;            /* in use; rank r has card r % cards */
    int stream_count;
    void *streams[STREAM_COUNT];
    void *compute; /* for the timed calls; on CUDA it is the first of `streams` */
};

/* What a rank does once it has its communicator, device and streams. */
typedef ferry_result bench_work(const struct bench *bench, const void *context);

/* Runs `work` on `plan->size` ranks, each with a copy of `plan`. Gives the exit status. */
int bench_on_processes(const struct bench *plan, bench_work *work, const void *context);
int bench_on_threads(const struct bench *plan, bench_work *work, const void *context);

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

/* Finds an operation by name, ignoring underscores, dashes and case. Gives NULL if there is
 * none. */
const struct bench_op *bench_find_op(const char *name);

struct bench_result {
    size_t bytes; /* of the larger buffer, as nccl-tests counts */
    size_t block_bytes;
    double median_us;
    uint64_t wrong; /* elements, over all ranks and all calls */
};

ferry_result bench_measure(const struct bench *bench, size_t bytes, struct bench_result *result);

/* Bytes a second, summed over the cards in use. */
struct link_rates {
    double two_way;  /* in each direction; for the CPU, summed over ranks that all run memcpy */
    double up, down; /* to the host and to the card, while the other is idle; 0 for the CPU */
};

ferry_result bench_link_rates(const struct bench *bench, struct link_rates *rates);

double bench_least_seconds(const struct bench *bench, const struct link_rates *rates,
                           size_t block_bytes);

/* The median of the samples, each taken from the rank that was slowest in it. */
ferry_result bench_median(const struct bench *bench, double *samples, int count, double *median);

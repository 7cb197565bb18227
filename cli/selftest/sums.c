#include "selftest/kernel_steps.h"

ferry_result sums_create(const struct worker *worker, size_t bytes, size_t calls,
                         struct sums *sums) {
    *sums = (struct sums){worker, .calls = calls};
    TRY(tensor_allocate(worker, calls * bytes / sizeof(uint16_t), &sums->input));
    return tensor_allocate(worker, sums->input.count, &sums->output);
}

static ferry_result queue_sums(void *context, void *stream) {
    const struct sums *sums = context;
    size_t count = sums->input.count / sums->calls;
    for (size_t call = 0; call < sums->calls; call++)
        TRY(tensor_sum(sums->worker, tensor_part(sums->input, call * count, count),
                       tensor_part(sums->output, call * count, count), stream));
    return FERRY_OK;
}

ferry_result sums_capture(struct sums *sums) {
    return inspect_graph_capture(sums->worker->device, sums->worker->compute, queue_sums, sums,
                                 &sums->graph);
}

ferry_result sums_start(struct sums *sums) {
    const struct worker *worker = sums->worker;
    return sums->graph ? inspect_graph_replay(worker->device, worker->compute, sums->graph)
                       : queue_sums(sums, worker->compute);
}

ferry_result sums_run(struct sums *sums, int salt, int64_t *took) {
    const struct worker *worker = sums->worker;
    TRY(tensor_fill(worker, sums->input, worker->rank, salt));
    /* A rank that slept in the first barrier is awake for the second. */
    TRY(ferry_barrier(worker->comm, NULL));
    TRY(ferry_barrier(worker->comm, NULL));
    int64_t start = clock_now();
    TRY(sums_start(sums));
    TRY(worker_drain(worker));
    TRY(worker_longest_since(worker, start, took));
    return tensor_check(worker, sums->output, SUM_OF_RANKS, salt, "a sum");
}

void sums_free(struct sums *sums) {
    if (sums->graph)
        inspect_graph_destroy(sums->worker->device, sums->graph);
    tensor_free(sums->worker, sums->input);
    tensor_free(sums->worker, sums->output);
}

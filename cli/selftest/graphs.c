/* The proof of each kind of mailbox, and a job that decodes in graphs. */
#include "selftest/kernel_steps.h"

#include <stdio.h>

#define TIME_FOR_DECODING SECOND
/* Half of a token's 10 KiB, and a token's share of the large call. */
enum { HALF_TOKEN = 2560, LARGE_A_TOKEN = 128 * 1024 + 3, LAYERS = 32, LEAST_ROUNDS = 2 };
/* A server has a graph for each size of batch. The last one's layers pass 64 KiB. */
static const size_t batches[] = {1, 3, 6, 7};

static void leave_out(struct step_run *run, const char *reason) {
    if (!atomic_exchange(&run->is_left_out, true))
        snprintf(run->note, sizeof run->note, "%s", reason);
}

/* Captures one call, which on an Intel card runs the proof. A refusal is no failure. It gives the
 * proof's reason in `path`, and for any other reason the step is left out. */
static ferry_result try_capture(const struct worker *worker, struct step_run *run,
                                struct kernel_path *path, bool *is_refused) {
    struct sums sums;
    TRY(sums_create(worker, 8, 1, &sums));
    ferry_result result = sums_capture(&sums);
    *is_refused = result == FERRY_UNSUPPORTED;
    if (result != FERRY_OK && !*is_refused)
        return result;
    inspect_kernel_path(worker->comm, path);
    if (*is_refused && !*path->refusal)
        leave_out(run, ferry_last_error());
    sums_free(&sums);
    return FERRY_OK;
}

ferry_result prove_mailboxes(const struct worker *worker, struct step_run *run) {
    struct kernel_path path;
    bool is_refused;
    TRY(try_capture(worker, run, &path, &is_refused));
    if (path.is_proved && worker->rank < MAX_PROVED_RANKS)
        run->findings.proofs[run->step - STEP_DMA_BUF][worker->rank] = path.figures;
    if (worker->rank == 0)
        snprintf(run->refusal, sizeof run->refusal, "%s", path.refusal);
    return FERRY_OK;
}

struct decoder {
    const struct worker *worker;
    struct tensor hidden, large;
    void *graph;
};

/* Each call takes half of the one before's result, and as much new data. So the calls depend on
 * each other, every element is summed twice, and no call's result is lost to the check. */
static ferry_result queue_step(void *context, void *stream) {
    const struct decoder *decoder = context;
    size_t half = decoder->hidden.count / LAYERS;
    for (size_t call = 0; call <= LAYERS; call++) {
        size_t first = call ? call - 1 : 0, end = MIN(call + 1, LAYERS);
        struct tensor part = tensor_part(decoder->hidden, first * half, (end - first) * half);
        TRY(tensor_sum(decoder->worker, part, part, stream));
    }
    return tensor_sum(decoder->worker, decoder->large, decoder->large, stream);
}

static ferry_result decoder_create(const struct worker *worker, size_t tokens,
                                   struct decoder *decoder) {
    *decoder = (struct decoder){.worker = worker};
    TRY(tensor_allocate(worker, tokens * HALF_TOKEN * LAYERS, &decoder->hidden));
    TRY(tensor_allocate(worker, tokens * LARGE_A_TOKEN, &decoder->large));
    return inspect_graph_capture(worker->device, worker->compute, queue_step, decoder,
                                 &decoder->graph);
}

static ferry_result decoder_step(const struct decoder *decoder, int salt) {
    const struct worker *worker = decoder->worker;
    TRY(tensor_fill(worker, decoder->hidden, worker->rank, 2 * salt));
    TRY(tensor_fill(worker, decoder->large, worker->rank, 2 * salt + 1));
    TRY(inspect_graph_replay(worker->device, worker->compute, decoder->graph));
    TRY(tensor_check(worker, decoder->hidden, SUM_OF_SUMS, 2 * salt, "a replayed chain of sums"));
    return tensor_check(worker, decoder->large, SUM_OF_RANKS, 2 * salt + 1, "a large replayed sum");
}

static void decoder_free(const struct decoder *decoder) {
    inspect_graph_destroy(decoder->worker->device, decoder->graph);
    tensor_free(decoder->worker, decoder->hidden);
    tensor_free(decoder->worker, decoder->large);
}

/* An eager call comes between any two replays. */
static ferry_result decode(const struct worker *worker, int *steps) {
    struct decoder decoders[COUNT_OF(batches)];
    struct sums eager;
    TRY(sums_create(worker, 10 * KIB, 1, &eager));
    for (size_t i = 0; i < COUNT_OF(batches); i++)
        TRY(decoder_create(worker, batches[i], &decoders[i]));
    int64_t start = clock_now(), spent = 0, took;
    for (int round = 0; round < LEAST_ROUNDS || spent < TIME_FOR_DECODING; round++) {
        for (size_t i = 0; i < COUNT_OF(batches); i++, ++*steps) {
            TRY(decoder_step(&decoders[i], *steps));
            TRY(sums_run(&eager, *steps, &took));
        }
        TRY(worker_longest_since(worker, start, &spent));
    }
    for (size_t i = 0; i < COUNT_OF(batches); i++)
        decoder_free(&decoders[i]);
    sums_free(&eager);
    return FERRY_OK;
}

ferry_result replay_decoding(const struct worker *worker, struct step_run *run) {
    struct kernel_path path;
    int steps = 0;
    bool is_refused;
    TRY(try_capture(worker, run, &path, &is_refused));
    if (*path.refusal)
        leave_out(run, path.refusal);
    if (is_refused)
        return FERRY_OK;
    TRY(decode(worker, &steps));
    inspect_kernel_path(worker->comm, &path);
    if (worker->rank == 0)
        run->findings.decoding = (struct decoding){steps, steps * (LAYERS + 2), path.figures.way,
                                                   path.serves_eager_calls};
    return FERRY_OK;
}

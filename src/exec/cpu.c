/* The CPU executor runs steps at once, on the polling thread and the thread pool. */
#include "base/uncached.h"
#include "exec/pool.h"
#include "exec/resolve.h"
#include "exec/verify.h"
#include "net/net.h"
#include "shm/doorbell.h"

#include <string.h>

/* A reduction and a separate pass over its result take turns this often, so that they overlap. */
#define TILE_BYTES KIB

/* ---- Copies ---- */

struct host_copy {
    struct copy whole;
    bool is_uncached;
};

/* A large output is written past the cache. One that was also the input is in cache anyway. */
static struct host_copy host_copy_of(const struct run *run, const struct step *step) {
    const struct op *op = &run->op;
    bool is_large = step->to.region == REGION_RECV && run->bytes_received >= MIN_UNCACHED_BYTES;
    return (struct host_copy){resolve_copy(run, step),
                              is_large && !(kind_reduces(op->plan.descriptor.kind) &&
                                            op->send[op->plan.rank] == op->recv[op->plan.rank])};
}

static void copy_range(const struct host_copy *copy, size_t begin, size_t end) {
    char *to = (char *)copy->whole.to + begin;
    const char *from = (const char *)copy->whole.from + begin;
    if (copy->is_uncached)
        uncached_copy(to, from, end - begin);
    else
        memcpy(to, from, end - begin);
}

struct copy_job {
    const struct run *run;
    int64_t chunk;
    struct host_copy copy;
};

static void copy_part(const void *context, size_t begin, size_t end) {
    const struct copy_job *job = context;
    copy_range(&job->copy, begin, end);
    if (job->copy.is_uncached)
        uncached_fence();
    if (!job->run->context->arena->checksums)
        return;
    struct copy whole = job->copy.whole;
    struct copy part = {(char *)whole.to + begin, (const char *)whole.from + begin, end - begin,
                        whole.direction};
    verify_copy(job->run, job->chunk, part, part.from, part.to);
}

/* A message's chunks are sized for one core's cache, so the pool does not share them. */
static void run_copy(const struct run *run, int64_t chunk, const struct step *step) {
    struct copy_job job = {run, chunk, host_copy_of(run, step)};
    pool_run(is_collective(&run->record) ? run->context->threads : 1, copy_part, &job,
             job.copy.whole.bytes);
}

/* ---- Reductions ---- */

struct reduce_job {
    const struct run *run;
    int64_t chunk;
    struct reduction reduction;
    struct host_copy fused_copy; /* of the result, if it has any bytes */
    bool is_for_card;            /* whose DMA is slow on lines in a core's own cache */
};

static void reduce_part(const void *context, size_t begin, size_t end) {
    const struct reduce_job *job = context;
    const struct exec_context *exec = job->run->context;
    if (exec->arena->checksums) {
        verify_reduce(job->run, job->chunk, &job->reduction, begin, end);
        return;
    }
    size_t tile = job->fused_copy.whole.bytes || job->is_for_card ? TILE_BYTES : end - begin;
    /* Each copy ends on a line of the output, as a line that is written in two parts is first read
     * from memory. */
    size_t lag = ((uintptr_t)job->fused_copy.whole.to + begin) % CACHE_LINE;
    for (size_t at = begin; at < end; at += tile) {
        size_t until = MIN(at + tile, end);
        reduce_range(exec->isa, &job->reduction, at, until);
        if (job->fused_copy.whole.bytes)
            copy_range(&job->fused_copy, at == begin ? at : at - lag,
                       until == end ? end : until - lag);
        if (job->is_for_card)
            uncached_demote((char *)job->reduction.output + at, until - at);
    }
    if (job->fused_copy.is_uncached)
        uncached_fence();
}

/* `copy` is the step that takes the result on, or NULL. */
static void run_reduce(const struct run *run, int64_t chunk, const struct step *step,
                       const struct step *copy) {
    const struct plan *plan = &run->op.plan;
    struct exec_context *exec = run->context;
    int count = plan_inputs(plan, step, exec->listed);
    for (int i = 0; i < count; i++) {
        exec->inputs[i] = resolve_place(run, exec->listed[i].place);
        exec->factors[i] = run->op.factors[exec->listed[i].rank];
        exec->roles[i] = exec->listed[i].role;
    }
    /* With one host, or one rank on each, a reduction has only one level. */
    bool is_nested = plan->topology->hosts > 1 && plan->topology->hosts < plan->size;
    struct reduce_job job;
    job.run = run;
    job.chunk = chunk;
    job.reduction = (struct reduction){plan->descriptor.dtype,
                                       plan->descriptor.op,
                                       count,
                                       exec->inputs,
                                       exec->factors,
                                       resolve_place(run, step->to),
                                       is_nested ? exec->roles : NULL,
                                       step->kind == STEP_PARTIAL,
                                       plan->size,
                                       NULL};
    job.fused_copy = copy ? host_copy_of(run, copy) : (struct host_copy){0};
    /* A kernel can store its result twice, which saves reading it back. On a pool of Xeon cores
     * that is 5% slower than tiles. */
    if (job.fused_copy.whole.bytes && !job.fused_copy.is_uncached && !is_nested &&
        !pool_would_share(exec->threads, step->bytes)) {
        job.reduction.copy = job.fused_copy.whole.to;
        job.fused_copy.whole.bytes = 0;
    }
    job.is_for_card = plan->descriptor.on_device && step->kind == STEP_REDUCE;
    pool_run(exec->threads, reduce_part, &job, step->bytes);
}

/* ---- Steps ---- */

static void run_notify(struct run *run, const struct step *step) {
    FOR_EACH_RANK (peer, step->ranks)
        run->net_sequence = net_signal(run->context->net, peer, resolve_counter(run, step),
                                       channel_word(run->channel, step->value));
}

/* Data that travels in the headers needs no pool, no tiles and no checksums. */
static void reduce_headers(const struct run *run, const struct step *step) {
    const struct plan *plan = &run->op.plan;
    struct exec_context *exec = run->context;
    for (int rank = 0; rank < plan->size; rank++)
        exec->inputs[rank] =
            arena_header(exec->arena, rank, plan->sequence)->data + step->from.offset;
    exec->inputs[plan->rank] = resolve_place(run, step->own);
    struct reduction reduction = {
        plan->descriptor.dtype, plan->descriptor.op, plan->size,
        exec->inputs,           run->op.factors,     .output = resolve_place(run, step->to)};
    reduce_range(exec->isa, &reduction, 0, step->bytes);
}

void cpu_start(struct run *run, const struct steps *steps) {
    struct arena *arena = run->context->arena;
    for (const struct step *step = steps->at, *end = step + steps->count; step < end; step++) {
        if (step->kind == STEP_SIGNAL) {
            arena_post_signal(arena, resolve_counter(run, step),
                              channel_word(run->channel, step->value));
        } else if (step->kind == STEP_COPY && step->to.region == REGION_HEADER) {
            memcpy(resolve_place(run, step->to), resolve_place(run, step->from), step->bytes);
        } else if (step->kind == STEP_REDUCE && step->from.region == REGION_HEADER &&
                   !run->context->net) {
            reduce_headers(run, step);
        } else if (step->kind == STEP_COPY) {
            run_copy(run, steps->number, step);
        } else if (step->kind == STEP_NOTIFY) {
            run_notify(run, step);
        } else if (step->kind == STEP_SEND) {
            net_put(run->context->net, step->peer, resolve_place(run, step->to),
                    resolve_place(run, step->from), step->bytes);
        } else {
            /* A copy that follows a reduction always copies its result. */
            bool fuses = step + 1 < end && step[1].kind == STEP_COPY && !arena->checksums;
            run_reduce(run, steps->number, step, fuses ? step + 1 : NULL);
            step += fuses;
        }
    }
}

const struct executor cpu_executor = {.start = cpu_start};

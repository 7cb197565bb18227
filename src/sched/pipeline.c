#include "sched/pipeline.h"

#include "diag/trace.h"
#include "exec/executor.h"
#include "net/net.h"
#include "sched/headers.h"

static struct wait wait_of(const struct run *run) {
    return (struct wait){&run->record, run->op.timeout, 0};
}

static struct condition condition_of(const struct channel *channel, enum counter_name name,
                                     const struct ranks *ranks, int64_t count) {
    return (struct condition){channel->counters[name], channel->counter_stride, ranks,
                              channel_word(channel, count)};
}

/* Moves the cursor to the first run from `run` on that has its stage. */
static void enter_run(struct cursor *cursor, enum stage stage, struct run *run) {
    while (run && !(run->stages_left & STAGE_BIT(stage)))
        run = run->next;
    cursor->run = run;
    cursor->steps.stage = stage;
    cursor->steps.index = OPENING;
    cursor->next_step = NULL;
    if (run)
        cursor->wait = wait_of(run);
}

void pipeline_add(struct pipeline *pipeline, struct run *run) {
    run->stages_left = (uint8_t)plan_stages(&run->op.plan);
    run_list_add(&pipeline->runs, run);
    for (int stage = 0; run->stages_left >> stage; stage++)
        if (!pipeline->cursors[stage].run)
            enter_run(&pipeline->cursors[stage], stage, run);
}

/* ---- Steps ---- */

static bool run_wait(struct pipeline *pipeline, struct cursor *cursor, const struct step *step) {
    const struct run *run = cursor->run;
    bool awaits_own_check =
        step->counter == COUNTER_CHECKED && step->value == run->op.plan.sequence;
    bool awaits_room =
        cursor->steps.stage == STAGE_UP && step->counter != COUNTER_UP && !awaits_own_check;
    if (awaits_room) {
        int64_t *known = &pipeline->known_counts[step->counter];
        if (*known < step->value)
            *known =
                channel_lowest_count(&pipeline->channel, step->counter, &step->ranks, step->value);
        if (*known >= step->value) {
            cursor->wait.since = 0;
            return true;
        }
    }
    if (!wait_for(pipeline->watchdog, &cursor->wait,
                  condition_of(&pipeline->channel, step->counter, &step->ranks, step->value)))
        return false;
    /* The rank's own counter lies in shared memory too. A stage that trusted a damaged one could
     * write output unchecked, or run a plan that has not been cut. */
    if (!awaits_own_check || run->is_checked)
        return true;
    arena_fail_here(run->context->arena,
                    fail(FERRY_CORRUPTED, "something has overwritten a counter in the arena"));
    return false;
}

static bool uses_device(const struct run *run, const struct steps *steps) {
    return run->op.plan.descriptor.on_device && steps->index != OPENING &&
           stage_may_use_device(steps->stage);
}

/* Gives an executor the steps up to the next one that is the scheduler's, and returns that one. */
static struct step *start_work(struct run *run, const struct steps *steps, struct step *first) {
    struct step *next = first + 1;
    while (next < steps->at + steps->count && next->kind >= STEP_SIGNAL)
        next++;
    struct steps work = {steps->stage, steps->index, steps->number, (int)(next - first), first};
    if (uses_device(run, steps))
        run->executor->start(run, &work);
    else
        cpu_start(run, &work);
    return next;
}

/* Returns whether the stage got to the end of its steps. */
static bool run_steps(struct pipeline *pipeline, struct cursor *cursor) {
    const struct steps *steps = &cursor->steps;
    struct step *step = cursor->next_step, *end = steps->at + steps->count;
    for (bool passed = true; passed && step < end;) {
        if (step->kind >= STEP_SIGNAL) {
            step = start_work(cursor->run, steps, step);
            continue;
        }
        if (step->kind == STEP_WAIT)
            passed = run_wait(pipeline, cursor, step);
        else if (step->kind == STEP_CHECK)
            passed = header_check(cursor->run, steps->number, pipeline->headers, pipeline->watchdog,
                                  &cursor->wait);
        else
            header_publish(cursor->run, steps->number);
        step += passed;
    }
    pipeline->watchdog->poll.moved |= step != cursor->next_step;
    cursor->next_step = step;
    return step == end;
}

/* ---- Stages ---- */

static enum stage first_stage(const struct run *run) {
    return run->op.plan.descriptor.kind == KIND_RECV ? STAGE_DOWN : STAGE_UP;
}

/* The scalar is taken once, although the stage may still have to wait after that. */
static bool has_factor(struct pipeline *pipeline, struct run *run) {
    if (!run->op.scalar || !run->executor->fetch_scalar || run->device.has_factor)
        return true;
    run->device.has_factor = run->executor->fetch_scalar(run);
    pipeline->watchdog->poll.must_poll |= !run->device.has_factor;
    return run->device.has_factor;
}

/* Returns whether the stage may touch the run's buffers and signal for it. A receive's opening does
 * neither, and its sender may be waiting for it, so a receive is held back only at its first chunk.
 */
static bool may_start(struct pipeline *pipeline, struct cursor *cursor) {
    struct run *run = cursor->run;
    if (cursor->steps.index != (run->op.plan.descriptor.kind == KIND_RECV ? 0 : OPENING))
        return true;
    enum stage stage = cursor->steps.stage;
    int rank = run->op.plan.rank;
    /* The other stages wait for the first one, so holding that back holds the whole run. */
    if (stage == first_stage(run)) {
        if (run->is_held ||
            atomic_load_explicit(&pipeline->finished, memory_order_relaxed) < run->follows)
            return false;
        if (atomic_load(&run->awaits_stream) || !has_factor(pipeline, run)) {
            wait_with_deadline(pipeline->watchdog, &cursor->wait, rank);
            return false;
        }
    }
    /* An earlier run's signals may still be in a device's queue, and must not be overtaken. */
    if (!stage_may_use_device(stage) || run->record.is_stream_ordered ||
        run == pipeline->runs.first)
        return true;
    struct ranks own = only_rank(rank);
    return wait_for(
        pipeline->watchdog, &cursor->wait,
        condition_of(&pipeline->channel, (enum counter_name)stage, &own, cursor->first_chunk));
}

/* A message's out stage only follows its first stage. It must not report a wait of its own before
 * that stage has moved on, or a timeout could blame this rank in place of the peer. */
static bool is_ahead_of_message(const struct pipeline *pipeline, const struct cursor *cursor) {
    const struct cursor *first = &pipeline->cursors[first_stage(cursor->run)];
    return first->run == cursor->run && first->steps.index <= MAX(cursor->steps.index, 0);
}

static void advance_stage(struct pipeline *pipeline, struct cursor *cursor) {
    struct trace *trace = pipeline->headers ? pipeline->watchdog->recorder->trace : NULL;
    struct steps *steps = &cursor->steps;
    for (struct run *run; (run = cursor->run);) {
        pipeline->watchdog->poll.uses_device |= run->op.device != NULL;
        if (!cursor->next_step) {
            if ((steps->stage == STAGE_OUT && !pipeline->headers &&
                 is_ahead_of_message(pipeline, cursor)) ||
                !may_start(pipeline, cursor))
                return;
            plan_steps(&run->op.plan, cursor->first_chunk, steps);
            cursor->next_step = steps->at;
        }
        int64_t began = trace ? clock_now() : 0;
        if (!run_steps(pipeline, cursor))
            return;
        if (trace) {
            trace_device_signals(trace, &pipeline->channel);
            trace_chunk(trace, &run->record, steps, began, uses_device(run, steps));
        }
        bool used_cpu = steps->index != OPENING && !uses_device(run, steps);
        pipeline->watchdog->poll.moved = true;
        cursor->next_step = NULL;
        if (++steps->index == run->op.plan.chunks) {
            cursor->first_chunk += run->op.plan.chunks;
            run->stages_left &= ~STAGE_BIT(steps->stage);
            enter_run(cursor, steps->stage, run->next);
        }
        if (used_cpu)
            return;
    }
}

/* While a collective waits for a late rank's header, it waits for no other rank, and so would not
 * see one die. This looks ahead at the waits of its last chunk. */
static void foresee_deaths(struct pipeline *pipeline) {
    struct cursor *cursor = &pipeline->cursors[STAGE_SUM];
    if (!cursor->run || cursor->steps.index != OPENING)
        return;
    const struct plan *plan = &cursor->run->op.plan;
    if (plan->descriptor.open_ended || !plan->chunks || cursor->run->is_checked)
        return;
    /* The sum stage is at its first step, so it can lend its room and plan again. */
    cursor->next_step = NULL;
    for (int stage = 0; plan_stages(plan) >> stage; stage++) {
        struct steps last = {stage, plan->chunks - 1, .at = cursor->steps.at};
        plan_steps(plan, cursor->first_chunk, &last);
        for (const struct step *step = last.at; step->kind == STEP_WAIT; step++)
            wait_foresee(
                pipeline->watchdog, &cursor->wait,
                condition_of(&pipeline->channel, step->counter, &step->ranks, step->value));
    }
}

/* ---- Finishing ---- */

/* Returns a rank that has not acknowledged all that the run has sent it, or -1. A run finishes only
 * after that, so that its process may then end at once. */
static int unacknowledged_rank(const struct run *run) {
    const struct plan *plan = &run->op.plan;
    const struct topology *topology = plan->topology;
    struct net *net = run->context->net;
    if (!run->net_sequence || plan->descriptor.kind == KIND_RECV)
        return -1;
    if (plan->descriptor.kind == KIND_SEND)
        return net_is_acked(net, plan->peer, run->net_sequence) ? -1 : plan->peer;
    for (int host = 0; host < topology->hosts; host++) {
        int relay = topology_relay(topology, host, plan->rank);
        if (host != topology->host && !net_is_acked(net, relay, run->net_sequence))
            return relay;
    }
    return -1;
}

static bool has_finished(struct pipeline *pipeline, struct run *run) {
    if (run->stages_left)
        return false;
    bool is_on_device = run->executor->test && !run->executor->test(run);
    int awaited = is_on_device ? run->op.plan.rank : unacknowledged_rank(run);
    if (awaited < 0)
        return true;
    if (!pipeline->last_wait.call)
        pipeline->last_wait = wait_of(run);
    pipeline->watchdog->poll.must_poll |= is_on_device;
    wait_with_deadline(pipeline->watchdog, &pipeline->last_wait, awaited);
    return false;
}

static struct run *take_first(struct pipeline *pipeline) {
    struct run *run = run_list_take(&pipeline->runs);
    pipeline->last_wait.call = NULL;
    atomic_store_explicit(&pipeline->finished, run->op.plan.sequence, memory_order_release);
    return run;
}

void pipeline_advance(struct pipeline *pipeline, struct run_list *done) {
    static const enum stage in_order_of_flow[] = {STAGE_UP, STAGE_OUT, STAGE_SUM, STAGE_DOWN};
    for (int turn = 0; turn < STAGE_COUNT; turn++)
        if (pipeline->cursors[in_order_of_flow[turn]].run)
            advance_stage(pipeline, &pipeline->cursors[in_order_of_flow[turn]]);
    if (pipeline->watchdog->is_tick)
        foresee_deaths(pipeline);
    while (pipeline->runs.first && has_finished(pipeline, pipeline->runs.first))
        run_list_add(done, take_first(pipeline));
}

void pipeline_start_early(struct pipeline *pipeline, const struct run *run) {
    if (run == pipeline->runs.first && !(run->stages_left & STAGE_BIT(STAGE_DOWN)) &&
        run->bytes_sent <= 8 * KIB && !run->op.device && !pipeline->watchdog->recorder->trace)
        advance_stage(pipeline, &pipeline->cursors[STAGE_UP]);
}

/* Runs a stage that has only an opening, and no later run. */
static inline bool run_opening(struct pipeline *pipeline, struct cursor *cursor) {
    struct run *run = cursor->run;
    plan_steps(&run->op.plan, cursor->first_chunk, &cursor->steps);
    cursor->next_step = cursor->steps.at;
    if (!run_steps(pipeline, cursor))
        return false;
    run->stages_left &= ~STAGE_BIT(cursor->steps.stage);
    enter_run(cursor, cursor->steps.stage, NULL);
    return true;
}

__attribute__((flatten)) void pipeline_start_alone(struct pipeline *pipeline, struct run *run) {
    run->stages_left = STAGE_BIT(STAGE_UP) | STAGE_BIT(STAGE_SUM);
    run_list_add(&pipeline->runs, run);
    enter_run(&pipeline->cursors[STAGE_UP], STAGE_UP, run);
    run_opening(pipeline, &pipeline->cursors[STAGE_UP]);
}

__attribute__((flatten)) bool pipeline_finish_alone(struct pipeline *pipeline, struct run *run) {
    enter_run(&pipeline->cursors[STAGE_SUM], STAGE_SUM, run);
    return run->is_published && run_opening(pipeline, &pipeline->cursors[STAGE_SUM]) &&
           take_first(pipeline);
}

bool pipeline_finish_arrived(struct pipeline *pipeline, struct run *run) {
    struct cursor *cursor = &pipeline->cursors[STAGE_SUM];
    if (run->op.plan.descriptor.on_device || !run->is_published ||
        plan_stages(&run->op.plan) & STAGE_BIT(STAGE_DOWN) ||
        (run->executor->test && !run->executor->test(run)) || unacknowledged_rank(run) >= 0)
        return false;
    if (cursor->run != run)
        return !run->stages_left;
    plan_steps(&run->op.plan, cursor->first_chunk, &cursor->steps);
    cursor->next_step = cursor->steps.at;
    if (!run_steps(pipeline, cursor))
        return false;
    enter_run(cursor, STAGE_SUM, run->next);
    return true;
}

void pipeline_cancel_first(struct pipeline *pipeline, struct run_list *done) {
    struct run *run = pipeline->runs.first;
    for (int stage = 0; stage < STAGE_COUNT; stage++)
        if (pipeline->cursors[stage].run == run)
            enter_run(&pipeline->cursors[stage], stage, run->next);
    run->is_cancelled = true;
    run_list_add(done, take_first(pipeline));
}

/* Runs the steps of collectives. All waiting for peers happens here, in every ordering; they differ
 * only in who does a chunk's copies and its post once its waits are over. */
#include "engine/copier.h"
#include "engine/forward.h"
#include "engine/progress.h"
#include "engine/steps.h"
#include "engine/trace.h"

static bool await_own_count(struct endpoint *endpoint, struct wait *wait, enum counter_name name,
                            int64_t count) {
    return wait_for(
        &endpoint->watch, wait,
        condition_at(own_counter(endpoint, name), endpoint->arena.rank, counter_word(count)));
}

/* ---- Chunks ---- */

static void hand_to_proxy(const struct stage_state *state, enum stage stage,
                          const struct step *step) {
    struct collective *call = state->call;
    uint32_t seed = step->kind == STEP_COPY ? step_seed(state, step) : 0;
    struct copy copies[2 * FERRY_MAX_RANKS]; /* blocks that overlap can cut each other in two */
    int count = 0;
    for (; step->kind == STEP_COPY; step++) {
        copies[count] = collective_copy(call, step);
        count += copies[count].bytes != 0;
    }
    proxy_copy_and_signal(&call->task, stage == STAGE_UP ? QUEUE_UP : QUEUE_DOWN, copies, count,
                          seed, own_counter(call->task.endpoint, step->counter),
                          counter_word(step->value));
}

/* Gates open in every ordering, so that they never fall 2^31 behind. */
static void open_gate(struct endpoint *endpoint, enum gate gate, int64_t count) {
    atomic_store_explicit(&arena_own_block(&endpoint->arena)->gates[gate].word, counter_word(count),
                          memory_order_release);
}

/* Gives whether the stage got to the end of its steps. */
static bool run_steps(struct endpoint *endpoint, enum stage stage) {
    struct stage_state *state = &endpoint->stages.at[stage];
    struct collective *call = state->call;
    bool carries = stage_may_use_device(stage) && state->chunk >= 0;
    bool by_device = carries && call->plan.descriptor.on_device;
    int64_t began = endpoint->trace ? clock_now() : 0;
    for (; state->next_step < state->steps.count; state->next_step++) {
        const struct step *step = &state->steps.at[state->next_step];
        if (by_device && step->kind != STEP_WAIT) {
            if (!call->task.stream_ordered)
                hand_to_proxy(state, stage, step);
            break;
        }
        if (!step_run(endpoint, state, step))
            return false;
        endpoint->watch.pass.moved = true;
    }
    if (carries)
        open_gate(endpoint, stage == STAGE_UP ? GATE_UP : GATE_DOWN,
                  state->round + state->chunk + 1);
    if (endpoint->trace)
        trace_chunk(&call->task, stage, &state->steps, state->round + state->chunk, began,
                    by_device);
    return true;
}

/* ---- Calls ---- */

static struct wait wait_in(const struct collective *call) {
    return (struct wait){&call->task.record, call->task.timeout, 0};
}

static void enter_call(struct stage_state *state, struct collective *call) {
    state->call = call;
    state->chunk = -1;
    state->has_steps = false;
    if (call)
        state->wait = wait_in(call);
}

static bool may_open(struct endpoint *endpoint, enum stage stage) {
    struct stage_state *state = &endpoint->stages.at[stage];
    struct collective *call = state->call;
    if (stage == STAGE_SUM)
        return true;
    /* The other stages wait for this rank's header, so holding that back holds them all. */
    if (stage == STAGE_UP && (atomic_load(&endpoint->stages.finished) < call->follows ||
                              !progress_task_is_ready(&call->task, &state->wait)))
        return false;
    /* The previous call's posts may still be in a device's queue, and must not be overtaken. */
    return call->task.stream_ordered ||
           await_own_count(endpoint, &state->wait, (enum counter_name)stage, state->round);
}

static bool load_steps(struct endpoint *endpoint, enum stage stage) {
    struct stage_state *state = &endpoint->stages.at[stage];
    if (state->chunk >= 0)
        plan_chunk(&state->call->plan, stage, state->round, state->chunk, &state->steps);
    else if (may_open(endpoint, stage))
        plan_opening(&state->call->plan, stage, &state->steps);
    else
        return false;
    state->has_steps = true;
    state->next_step = 0;
    return true;
}

static void advance_stage(struct endpoint *endpoint, enum stage stage) {
    struct stage_state *state = &endpoint->stages.at[stage];
    for (struct collective *call; (call = state->call);) {
        endpoint->watch.pass.uses_device |= call->task.device != NULL;
        if (!(state->has_steps || load_steps(endpoint, stage)) || !run_steps(endpoint, stage))
            return;
        bool used_cpu =
            state->chunk >= 0 && (!stage_may_use_device(stage) || !call->plan.descriptor.on_device);
        endpoint->watch.pass.moved = true;
        state->has_steps = false;
        if (++state->chunk == call->plan.chunks) {
            state->round += call->plan.chunks;
            call->end_round = state->round;
            call->stages_left--;
            enter_call(state, (struct collective *)call->task.next);
        }
        /* The stages take turns, so that a chunk is passed on while it is in cache. */
        if (used_cpu)
            return;
    }
}

static bool has_landed(struct endpoint *endpoint, const struct collective *call) {
    /* Asking wait_for about what is over would restart the clock of the wait after it. */
    if (!call->plan.descriptor.on_device ||
        counter_reached(atomic_load(own_counter(endpoint, COUNTER_DOWN)),
                        counter_word(call->end_round)))
        return true;
    endpoint->watch.pass.must_poll = true;
    /* `down` is posted after the rank's own `up`. */
    return await_own_count(endpoint, &endpoint->stages.last_wait, COUNTER_DOWN, call->end_round);
}

void stages_note_finished(struct endpoint *endpoint, const struct collective *call) {
    atomic_store_explicit(&endpoint->stages.finished, call->plan.sequence, memory_order_release);
    open_gate(endpoint, GATE_DONE, call->plan.sequence);
}

/* A failed rank lets its device run on over the slots, so a result counts only if there was still
 * no failure after the last of it was read. */
static void finish_calls(struct endpoint *endpoint) {
    struct stages *stages = &endpoint->stages;
    for (struct collective *call; (call = (struct collective *)stages->calls.first);) {
        if (call->stages_left)
            return;
        if (!stages->last_wait.call)
            stages->last_wait = wait_in(call);
        if (!has_landed(endpoint, call) || (endpoint->net && !forward_is_done(call)) ||
            arena_has_failed(&endpoint->arena))
            return;
        task_list_take(&stages->calls);
        stages->last_wait.call = NULL;
        if (endpoint->trace)
            trace_landings(endpoint);
        stages_note_finished(endpoint, call);
        progress_finish(&call->task, FERRY_OK);
    }
}

/* While a call waits for a rank that is late, the death of one that has come would go unseen. */
static void foresee_deaths(struct endpoint *endpoint) {
    const struct stage_state *state = &endpoint->stages.at[STAGE_SUM];
    if (!state->call || state->chunk >= 0 || state->call->plan.descriptor.open_ended)
        return;
    const struct plan *plan = &state->call->plan;
    for (int stage = 0; stage < stages_of(plan->topology) && plan->chunks; stage++) {
        struct steps last;
        plan_chunk(plan, stage, state->round, plan->chunks - 1, &last);
        for (const struct step *step = last.at; step->kind == STEP_WAIT; step++)
            wait_foresee(&endpoint->watch, &state->wait,
                         count_condition(endpoint, step->counter, &step->ranks, step->value));
    }
}

/* A device's posts do not ring the doorbell. A late rank's header does, and until that has come
 * they can finish nothing, and only a trace wants their time. */
static bool signals_matter(const struct endpoint *endpoint) {
    const struct collective *oldest = (const struct collective *)endpoint->stages.calls.first;
    return oldest && (oldest->is_checked || endpoint->trace);
}

void stages_advance(struct endpoint *endpoint) {
    if (!endpoint->stages.calls.first)
        return;
    static const enum stage in_order_of_flow[] = {STAGE_UP, STAGE_OUT, STAGE_SUM, STAGE_DOWN};
    for (int turn = 0; turn < STAGE_COUNT; turn++)
        advance_stage(endpoint, in_order_of_flow[turn]);
    if (endpoint->watch.probing)
        foresee_deaths(endpoint);
    if (endpoint->trace)
        trace_landings(endpoint);
    finish_calls(endpoint);
    endpoint->watch.pass.must_poll |= endpoint->watch.pass.uses_device && signals_matter(endpoint);
    if (endpoint->net)
        forward_room(endpoint);
}

void stages_add(struct endpoint *endpoint, struct collective *call) {
    struct stages *stages = &endpoint->stages;
    call->stages_left = stages_of(call->plan.topology);
    task_list_add(&stages->calls, &call->task);
    for (int stage = 0; stage < call->stages_left; stage++)
        if (!stages->at[stage].call)
            enter_call(&stages->at[stage], call);
    /* The short cut has done all that the up stage would. */
    if (call->is_published) {
        stages->at[STAGE_UP].call = NULL;
        call->stages_left--;
    }
}

void stages_drop(struct stages *stages, struct task_list *dropped) {
    task_list_move(dropped, &stages->calls);
    for (int stage = 0; stage < STAGE_COUNT; stage++)
        stages->at[stage].call = NULL;
}

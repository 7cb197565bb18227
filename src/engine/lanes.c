/* Runs the steps of collectives. All waiting for peers happens here, in every ordering; they differ
 * only in who does a piece's copies and its post once its waits are over. */
#include "engine/copier.h"
#include "engine/forward.h"
#include "engine/progress.h"
#include "engine/steps.h"
#include "engine/trace.h"

static bool await_own_count(struct endpoint *endpoint, struct wait *wait, enum counter_name name,
                            int64_t count) {
    return wait_for(
        &endpoint->watch, wait,
        goal_at(own_counter(endpoint, name), endpoint->arena.rank, counter_word(count)));
}

/* ---- Pieces ---- */

static void hand_to_copier(const struct lane_state *state, enum lane lane,
                           const struct step *step) {
    struct collective *call = state->call;
    uint32_t seed = step->kind == STEP_COPY ? step_seed(state, step) : 0;
    struct copy copies[2 * FERRY_MAX_RANKS]; /* blocks that overlap can cut each other in two */
    int count = 0;
    for (; step->kind == STEP_COPY; step++) {
        copies[count] = collective_copy(call, step);
        count += copies[count].bytes != 0;
    }
    copier_copy_and_post(&call->task, lane == LANE_UP ? QUEUE_UP : QUEUE_DOWN, copies, count, seed,
                         own_counter(call->task.endpoint, step->counter),
                         counter_word(step->value));
}

/* Gates open in every ordering, so that they never fall 2^31 behind. */
static void open_gate(struct endpoint *endpoint, enum gate gate, int64_t count) {
    atomic_store_explicit(&arena_own_block(&endpoint->arena)->gates[gate].word, counter_word(count),
                          memory_order_release);
}

/* Gives whether the lane got to the end of its steps. */
static bool run_steps(struct endpoint *endpoint, enum lane lane) {
    struct lane_state *state = &endpoint->lanes.at[lane];
    struct collective *call = state->call;
    bool carries = lane_may_use_device(lane) && state->piece >= 0;
    bool by_device = carries && call->plan.descriptor.on_device;
    int64_t began = endpoint->trace ? clock_now() : 0;
    for (; state->next_step < state->steps.count; state->next_step++) {
        const struct step *step = &state->steps.at[state->next_step];
        if (by_device && step->kind != STEP_WAIT) {
            if (!call->task.stream_ordered)
                hand_to_copier(state, lane, step);
            break;
        }
        if (!step_run(endpoint, state, step))
            return false;
        endpoint->watch.pass.moved = true;
    }
    if (carries)
        open_gate(endpoint, lane == LANE_UP ? GATE_UP : GATE_DOWN, state->round + state->piece + 1);
    if (endpoint->trace)
        trace_piece(&call->task, lane, &state->steps, state->round + state->piece, began,
                    by_device);
    return true;
}

/* ---- Calls ---- */

static struct wait wait_in(const struct collective *call) {
    return (struct wait){&call->task.record, call->task.timeout, 0};
}

static void enter_call(struct lane_state *state, struct collective *call) {
    state->call = call;
    state->piece = -1;
    state->has_steps = false;
    if (call)
        state->wait = wait_in(call);
}

static bool may_open(struct endpoint *endpoint, enum lane lane) {
    struct lane_state *state = &endpoint->lanes.at[lane];
    struct collective *call = state->call;
    if (lane == LANE_SUM)
        return true;
    /* The other lanes wait for this rank's letter, so holding that back holds them all. */
    if (lane == LANE_UP && (atomic_load(&endpoint->lanes.finished) < call->follows ||
                            !progress_task_is_ready(&call->task, &state->wait)))
        return false;
    /* The previous call's posts may still be in a device's queue, and must not be overtaken. */
    return call->task.stream_ordered ||
           await_own_count(endpoint, &state->wait, (enum counter_name)lane, state->round);
}

static bool load_steps(struct endpoint *endpoint, enum lane lane) {
    struct lane_state *state = &endpoint->lanes.at[lane];
    if (state->piece >= 0)
        plan_piece(&state->call->plan, lane, state->round, state->piece, &state->steps);
    else if (may_open(endpoint, lane))
        plan_opening(&state->call->plan, lane, &state->steps);
    else
        return false;
    state->has_steps = true;
    state->next_step = 0;
    return true;
}

static void advance_lane(struct endpoint *endpoint, enum lane lane) {
    struct lane_state *state = &endpoint->lanes.at[lane];
    for (struct collective *call; (call = state->call);) {
        endpoint->watch.pass.uses_device |= call->task.device != NULL;
        if (!(state->has_steps || load_steps(endpoint, lane)) || !run_steps(endpoint, lane))
            return;
        bool used_cpu =
            state->piece >= 0 && (!lane_may_use_device(lane) || !call->plan.descriptor.on_device);
        endpoint->watch.pass.moved = true;
        state->has_steps = false;
        if (++state->piece == call->plan.pieces) {
            state->round += call->plan.pieces;
            call->end_round = state->round;
            call->lanes_left--;
            enter_call(state, (struct collective *)call->task.next);
        }
        /* The lanes take turns, so that a piece is passed on while it is in cache. */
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
    return await_own_count(endpoint, &endpoint->lanes.last_wait, COUNTER_DOWN, call->end_round);
}

void lanes_note_finished(struct endpoint *endpoint, const struct collective *call) {
    atomic_store_explicit(&endpoint->lanes.finished, call->plan.sequence, memory_order_release);
    open_gate(endpoint, GATE_DONE, call->plan.sequence);
}

/* A failed rank lets its device run on over the slots, so a result counts only if there was still
 * no failure after the last of it was read. */
static void finish_calls(struct endpoint *endpoint) {
    struct lanes *lanes = &endpoint->lanes;
    for (struct collective *call; (call = (struct collective *)lanes->calls.first);) {
        if (call->lanes_left)
            return;
        if (!lanes->last_wait.call)
            lanes->last_wait = wait_in(call);
        if (!has_landed(endpoint, call) || (endpoint->net && !forward_is_done(call)) ||
            arena_has_failed(&endpoint->arena))
            return;
        task_list_take(&lanes->calls);
        lanes->last_wait.call = NULL;
        if (endpoint->trace)
            trace_landings(endpoint);
        lanes_note_finished(endpoint, call);
        progress_finish(&call->task, FERRY_OK);
    }
}

/* While a call waits for a rank that is late, the death of one that has come would go unseen. */
static void foresee_deaths(struct endpoint *endpoint) {
    const struct lane_state *state = &endpoint->lanes.at[LANE_SUM];
    if (!state->call || state->piece >= 0 || state->call->plan.descriptor.open_ended)
        return;
    const struct plan *plan = &state->call->plan;
    for (int lane = 0; lane < lanes_of(plan->spread) && plan->pieces; lane++) {
        struct steps last;
        plan_piece(plan, lane, state->round, plan->pieces - 1, &last);
        for (const struct step *step = last.at; step->kind == STEP_WAIT; step++)
            wait_foresee(&endpoint->watch, &state->wait,
                         count_goal(endpoint, step->counter, &step->ranks, step->value));
    }
}

/* A device's posts do not ring the bell. A late rank's letter does, and until that has come they
 * can finish nothing, and only a trace wants their time. */
static bool posts_matter(const struct endpoint *endpoint) {
    const struct collective *oldest = (const struct collective *)endpoint->lanes.calls.first;
    return oldest && (oldest->is_agreed || endpoint->trace);
}

void lanes_advance(struct endpoint *endpoint) {
    if (!endpoint->lanes.calls.first)
        return;
    static const enum lane in_order_of_flow[] = {LANE_UP, LANE_OUT, LANE_SUM, LANE_DOWN};
    for (int turn = 0; turn < LANE_COUNT; turn++)
        advance_lane(endpoint, in_order_of_flow[turn]);
    if (endpoint->watch.probing)
        foresee_deaths(endpoint);
    if (endpoint->trace)
        trace_landings(endpoint);
    finish_calls(endpoint);
    endpoint->watch.pass.must_poll |= endpoint->watch.pass.uses_device && posts_matter(endpoint);
    if (endpoint->net)
        forward_room(endpoint);
}

void lanes_add(struct endpoint *endpoint, struct collective *call) {
    struct lanes *lanes = &endpoint->lanes;
    call->lanes_left = lanes_of(call->plan.spread);
    task_list_add(&lanes->calls, &call->task);
    for (int lane = 0; lane < call->lanes_left; lane++)
        if (!lanes->at[lane].call)
            enter_call(&lanes->at[lane], call);
    /* The short cut has done all that the up lane would. */
    if (call->is_published) {
        lanes->at[LANE_UP].call = NULL;
        call->lanes_left--;
    }
}

void lanes_drop(struct lanes *lanes, struct task_list *dropped) {
    task_list_move(dropped, &lanes->calls);
    for (int lane = 0; lane < LANE_COUNT; lane++)
        lanes->at[lane].call = NULL;
}

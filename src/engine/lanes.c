/* Runs the steps of collectives. All waiting for peers happens here, in every ordering; they differ
 * only in who does a piece's copies and its post once its waits are over. */
#include "arena/bell.h"
#include "engine/crew.h"
#include "engine/progress.h"
#include "reduce/reduce.h"

#include <string.h>

/* What one summing thread reads at a time. */
#define PART_BYTES (32 * KIB)

_Static_assert(sizeof(struct descriptor) <= sizeof(((struct letter *)0)->descriptor), "fits");
_Static_assert(sizeof(struct blocks) <= sizeof(((struct letter *)0)->data), "fits");
_Static_assert(COUNTER_COUNT == COUNT_OF(((struct rank_block *)0)->counters), "one each");

void *collective_address(const struct collective *call, struct place place) {
    const struct arena *arena = &call->task.endpoint->arena;
    switch (place.space) {
    case SPACE_SEND:
        return (char *)call->send[place.rank] + place.offset;
    case SPACE_RECV:
        return call->recv[place.rank] + place.offset;
    case SPACE_SLOTS:
        return arena_slots(arena, place.rank) + place.offset;
    default:
        return arena_letter(arena, place.rank, call->plan.sequence)->data + place.offset;
    }
}

struct copy collective_copy(const struct collective *call, const struct step *step) {
    ferry_direction direction = step->to.space != SPACE_RECV     ? FERRY_TO_HOST
                                : step->from.space != SPACE_SEND ? FERRY_TO_DEVICE
                                                                 : FERRY_ON_DEVICE;
    struct copy copy = {collective_address(call, step->to), collective_address(call, step->from),
                        step->bytes, direction};
    if (copy.to == copy.from)
        copy.bytes = 0;
    return copy;
}

int64_t lowest_count(const struct arena *arena, enum counter_name name, int64_t near) {
    int32_t lowest = INT32_MAX;
    for (int rank = 0; rank < arena->size; rank++) {
        uint32_t word = atomic_load(&arena->blocks[rank].counters[name].word);
        lowest = MIN(lowest, (int32_t)(word - counter_word(near)));
    }
    return near + lowest;
}

static counter *own_counter(struct endpoint *endpoint, enum counter_name name) {
    return &arena_own_block(&endpoint->arena)->counters[name].word;
}

static bool await_count(struct endpoint *endpoint, struct wait *wait, enum counter_name name,
                        uint64_t ranks, int64_t count) {
    struct goal goal = {&endpoint->arena.blocks->counters[name].word, sizeof(struct rank_block),
                        ranks, counter_word(count)};
    return wait_for(&endpoint->watch, wait, goal);
}

static bool await_own_count(struct endpoint *endpoint, struct wait *wait, enum counter_name name,
                            int64_t count) {
    return await_count(endpoint, wait, name, rank_bit(endpoint->arena.rank), count);
}

/* ---- Steps ---- */

static bool run_wait(struct endpoint *endpoint, struct wait *wait, const struct step *step) {
    int64_t *agreed = &endpoint->lanes.agreed_by_all;
    if (step->counter == COUNTER_AGREED && step->ranks == all_ranks(endpoint->arena.size)) {
        if (*agreed < step->value)
            *agreed = lowest_count(&endpoint->arena, COUNTER_AGREED, step->value);
        if (*agreed >= step->value) {
            wait->since = 0;
            return true;
        }
    }
    return await_count(endpoint, wait, step->counter, step->ranks, step->value);
}

static void run_publish(struct arena *arena, const struct plan *plan) {
    struct letter *letter = arena_letter(arena, arena->rank, plan->sequence);
    memcpy(letter->descriptor, &plan->descriptor, sizeof plan->descriptor);
    if (plan->descriptor.has_blocks) {
        struct blocks *blocks = (struct blocks *)letter->data;
        memcpy(blocks->to, plan->blocks.to, (size_t)plan->size * sizeof *blocks->to);
        memcpy(blocks->from, plan->blocks.from, (size_t)plan->size * sizeof *blocks->from);
    }
    arena_post(arena, &letter->sequence, (uint32_t)plan->sequence);
}

static bool run_agree(struct endpoint *endpoint, struct wait *wait, struct collective *call) {
    struct arena *arena = &endpoint->arena;
    struct plan *plan = &call->plan;
    struct goal goal = {&arena_letter(arena, 0, plan->sequence)->sequence,
                        LETTER_COUNT * sizeof(struct letter), all_ranks(arena->size),
                        (uint32_t)plan->sequence};
    if (!wait_for(&endpoint->watch, wait, goal))
        return false;

    struct roll_call roll;
    roll.sequence = (uint64_t)plan->sequence;
    roll.size = arena->size;
    for (int rank = 0; rank < arena->size; rank++) {
        const struct letter *letter = arena_letter(arena, rank, plan->sequence);
        memcpy(&roll.descriptors[rank], letter->descriptor, sizeof *roll.descriptors);
        roll.blocks[rank] = (const struct blocks *)letter->data;
        call->factors[rank] = roll.descriptors[rank].factor;
    }
    uint64_t longest;
    if (roll_call_compare(&roll, &longest) != FERRY_OK) {
        arena_fail(arena, FERRY_MISMATCH);
        return false;
    }
    if (plan->descriptor.open_ended) {
        plan_cut(plan, longest);
        atomic_fetch_add(&endpoint->issuer.rounds, plan->pieces);
    }
    return true;
}

static void copy_part(const void *context, size_t begin, size_t end) {
    const struct copy *copy = context;
    memcpy((char *)copy->to + begin, (const char *)copy->from + begin, end - begin);
}

static void run_copy(const struct collective *call, const struct step *step) {
    struct copy copy = collective_copy(call, step);
    crew_run(call->task.endpoint->threads, copy_part, &copy, copy.bytes, PART_BYTES);
}

struct sum {
    enum isa isa;
    struct reduction reduction;
};

static void reduce_part(const void *context, size_t begin, size_t end) {
    const struct sum *sum = context;
    reduce_range(sum->isa, &sum->reduction, begin, end);
}

static void run_reduce(const struct collective *call, const struct step *step) {
    const struct plan *plan = &call->plan;
    const struct endpoint *endpoint = call->task.endpoint;
    const void *inputs[FERRY_MAX_RANKS];
    for (struct place from = {step->from.space, 0, step->from.offset}; from.rank < plan->size;
         from.rank++)
        inputs[from.rank] = collective_address(call, from.rank == plan->rank ? step->own : from);
    struct sum sum = {endpoint->isa,
                      {plan->descriptor.dtype, plan->descriptor.op, plan->size, inputs,
                       call->factors, collective_address(call, step->to)}};
    size_t part_bytes = round_up(PART_BYTES / (size_t)plan->size, 16 * KIB);
    crew_run(endpoint->threads, reduce_part, &sum, step->bytes, part_bytes);
}

/* False if the step has to wait. */
static bool run_step(struct endpoint *endpoint, struct lane_state *state, const struct step *step) {
    switch (step->kind) {
    case STEP_WAIT:
        return run_wait(endpoint, &state->wait, step);
    case STEP_AGREE:
        return run_agree(endpoint, &state->wait, state->call);
    case STEP_POST:
        arena_post(&endpoint->arena, own_counter(endpoint, step->counter),
                   counter_word(step->value));
        break;
    case STEP_PUBLISH:
        run_publish(&endpoint->arena, &state->call->plan);
        break;
    case STEP_COPY:
        run_copy(state->call, step);
        break;
    case STEP_REDUCE:
        run_reduce(state->call, step);
        break;
    }
    return true;
}

/* ---- Pieces ---- */

static void hand_to_copier(struct collective *call, enum lane lane, const struct step *step) {
    struct copy copies[FERRY_MAX_RANKS];
    int count = 0;
    for (; step->kind == STEP_COPY; step++) {
        copies[count] = collective_copy(call, step);
        count += copies[count].bytes != 0;
    }
    copier_copy_and_post(&call->task, lane == LANE_UP ? QUEUE_UP : QUEUE_DOWN, copies, count,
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
    bool carries = lane != LANE_SUM && state->piece >= 0;
    for (; state->next_step < state->steps.count; state->next_step++) {
        const struct step *step = &state->steps.at[state->next_step];
        if (carries && call->plan.descriptor.on_device && step->kind != STEP_WAIT) {
            if (!call->task.stream_ordered)
                hand_to_copier(call, lane, step);
            break;
        }
        if (!run_step(endpoint, state, step))
            return false;
        endpoint->watch.pass.moved = true;
    }
    if (carries)
        open_gate(endpoint, lane == LANE_UP ? GATE_UP : GATE_DOWN, state->round + state->piece + 1);
    return true;
}

/* ---- Calls ---- */

static struct wait wait_in(const struct collective *call) {
    return (struct wait){kind_name(call->plan.descriptor.kind), call->plan.sequence,
                         call->task.timeout, 0};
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
        endpoint->watch.pass.must_poll |= call->task.device != NULL;
        if (!(state->has_steps || load_steps(endpoint, lane)) || !run_steps(endpoint, lane))
            return;
        bool used_cpu = state->piece >= 0 && (lane == LANE_SUM || !call->plan.descriptor.on_device);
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
    if (!call->plan.descriptor.on_device)
        return true;
    struct wait *wait = &endpoint->lanes.device_wait;
    if (wait->number != call->plan.sequence)
        *wait = wait_in(call);
    endpoint->watch.pass.must_poll = true;
    /* `down` is posted after the rank's own `up`. */
    return await_own_count(endpoint, wait, COUNTER_DOWN, call->end_round);
}

/* A failed rank lets its device run on over the slots, so a result counts only if there was still
 * no failure after the last of it was read. */
static void finish_calls(struct endpoint *endpoint) {
    struct lanes *lanes = &endpoint->lanes;
    for (struct collective *call; (call = (struct collective *)lanes->calls.first);) {
        if (call->lanes_left || !has_landed(endpoint, call) || arena_has_failed(&endpoint->arena))
            return;
        task_list_take(&lanes->calls);
        atomic_store_explicit(&lanes->finished, call->plan.sequence, memory_order_release);
        open_gate(endpoint, GATE_DONE, call->plan.sequence);
        progress_finish(&call->task, FERRY_OK);
    }
}

void lanes_advance(struct endpoint *endpoint) {
    if (!endpoint->lanes.calls.first)
        return;
    /* If several lanes time out together, this one knows which rank has not come. */
    if (endpoint->watch.probing)
        advance_lane(endpoint, LANE_SUM);
    for (int lane = 0; lane < LANE_COUNT; lane++)
        advance_lane(endpoint, lane);
    finish_calls(endpoint);
}

void lanes_add(struct lanes *lanes, struct collective *call) {
    call->lanes_left = LANE_COUNT;
    task_list_add(&lanes->calls, &call->task);
    for (int lane = 0; lane < LANE_COUNT; lane++)
        if (!lanes->at[lane].call)
            enter_call(&lanes->at[lane], call);
}

void lanes_drop(struct lanes *lanes, struct task_list *dropped) {
    task_list_move(dropped, &lanes->calls);
    for (int lane = 0; lane < LANE_COUNT; lane++)
        lanes->at[lane].call = NULL;
}

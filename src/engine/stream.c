#include "engine/stream.h"

#include "engine/steps.h"

static ferry_result queue_gate(const struct collective *call, void *queue, enum gate gate,
                               int64_t count) {
    struct rank_block *own = arena_own_block(&call->task.endpoint->arena);
    return DEVICE_CALL(call->task.device, wait_word, queue, (void *)&own->gates[gate].word,
                       counter_word(count));
}

/* An upload whose slot is free already need not wait for the engine's thread. */
static bool upload_is_clear(const struct collective *call, const struct step *wait) {
    const struct endpoint *endpoint = call->task.endpoint;
    struct ranks ranks = ranks_or(wait->ranks, only_rank(call->plan.rank));
    return atomic_load(&endpoint->stages.finished) >= call->follows &&
           lowest_count(&endpoint->arena, wait->counter, ranks, wait->value) >= wait->value;
}

static ferry_result queue_step(const struct collective *call, void *queue,
                               const struct step *step) {
    ferry_device *device = call->task.device;
    if (step->kind == STEP_SIGNAL) {
        struct rank_block *own = arena_own_block(&call->task.endpoint->arena);
        return DEVICE_CALL(device, write_word, queue, (void *)&own->counters[step->counter].word,
                           counter_word(step->value));
    }
    struct copy copy = collective_copy(call, step);
    if (!copy.bytes)
        return FERRY_OK;
    return DEVICE_CALL(device, copy, queue, copy.to, copy.from, copy.bytes, copy.direction);
}

static ferry_result queue_chunk(const struct collective *call, void *queues[QUEUE_COUNT],
                                enum stage stage, int64_t chunk) {
    struct steps steps;
    plan_chunk(&call->plan, stage, call->first_round, chunk, &steps);
    bool up = stage == STAGE_UP;
    void *queue = queues[up ? QUEUE_UP : QUEUE_DOWN];
    bool gated = false;
    const struct step *step = steps.at;
    for (; step->kind == STEP_WAIT; step++)
        gated |= !up || !upload_is_clear(call, step);
    if (gated)
        TRY(queue_gate(call, queue, up ? GATE_UP : GATE_DOWN, call->first_round + chunk + 1));
    for (; step < steps.at + steps.count; step++)
        TRY(queue_step(call, queue, step));
    return FERRY_OK;
}

/* Downloads too: after a failure, their gates no longer make them follow the uploads. */
static ferry_result follow_caller(const struct task *task, void *queues[QUEUE_COUNT]) {
    void *event;
    TRY(DEVICE_CALL(task->device, event_record, task->stream, &event));
    ferry_result result = FERRY_OK;
    for (int queue = 0; queue < QUEUE_COUNT && result == FERRY_OK; queue++)
        result = DEVICE_CALL(task->device, wait_event, queues[queue], event);
    task->device->ops.event_release(task->device->context, event);
    return result;
}

ferry_result stream_queue(struct collective *call, void *queues[QUEUE_COUNT]) {
    const struct plan *plan = &call->plan;
    TRY(follow_caller(&call->task, queues));
    for (int64_t turn = 0; turn < 2 * plan->chunks; turn++) {
        int64_t chunk;
        enum stage stage = plan_serial_turn(plan, turn, &chunk);
        TRY(queue_chunk(call, queues, stage, chunk));
    }
    /* The caller's stream goes on only after a CPU has seen that nothing failed. */
    TRY(queue_gate(call, queues[QUEUE_DOWN], GATE_DONE, plan->sequence));
    return DEVICE_CALL(call->task.device, event_record, queues[QUEUE_DOWN], &call->task.done_event);
}

void stream_abandon(struct collective *call, void *queues[QUEUE_COUNT]) {
    for (int queue = 0; queue < QUEUE_COUNT; queue++)
        device_drain(call->task.device, queues[queue], DEVICE_GRACE);
    atomic_store(&call->task.abandoned, true);
}

static void raise_gate(struct rank_block *own, enum gate gate, int64_t count) {
    if (!counter_reached(atomic_load(&own->gates[gate].word), counter_word(count)))
        atomic_store(&own->gates[gate].word, counter_word(count));
}

static bool has_posted(const struct rank_block *own, enum counter_name name, int64_t count) {
    return counter_reached(atomic_load(&own->counters[name].word), counter_word(count));
}

bool stream_release(const struct collective *call, bool gives_up) {
    struct rank_block *own = arena_own_block(&call->task.endpoint->arena);
    int64_t end = call->first_round + call->plan.chunks;
    raise_gate(own, GATE_UP, end);
    raise_gate(own, GATE_DOWN, end);
    /* With the gates forced, downloads no longer follow uploads, and the caller may free its buffer
     * as soon as its stream goes on. */
    gives_up |= atomic_load(&call->task.abandoned);
    if (!gives_up && !has_posted(own, COUNTER_UP, end))
        return false;
    raise_gate(own, GATE_DONE, call->plan.sequence);
    return gives_up || has_posted(own, COUNTER_DOWN, end);
}

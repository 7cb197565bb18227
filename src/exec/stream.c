/* The stream executor. The submitting thread queues all of a collective's copies and signals at
 * once. Each chunk stands behind a gate, which `start` opens when that chunk's waits are over.
 *
 * Gates count only the chunks that this executor has queued, so they never fall 2^31 behind. */
#include "exec/device_context.h"
#include "exec/resolve.h"
#include "exec/scalar.h"

static counter *gate_of(const struct run *run, enum gate gate) {
    return &arena_own_block(run->context->arena)->gates[gate].word;
}

/* Returns the value at which a gate lets that many of the run's chunks pass. */
static uint32_t gate_word(const struct run *run, int64_t chunks) {
    return counter_word(run->device.first_gate + chunks);
}

static ferry_result stream_prepare(struct run *run) {
    TRY(device_context_create_queues(run));
    TRY(DEVICE_CALL(run->op.device, event_record, run->op.stream, &run->device.start_event));
    run->device.first_gate = run->context->gates_enqueued;
    run->context->gates_enqueued += run->op.plan.chunks;
    return FERRY_OK;
}

/* ---- Queuing ---- */

static ferry_result enqueue_gate(const struct run *run, enum queue queue, enum gate gate,
                                 int64_t chunks) {
    return DEVICE_CALL(run->op.device, wait_word, run->device.context->queues[queue],
                       (void *)gate_of(run, gate), gate_word(run, chunks));
}

/* An upload whose wait is already over needs no gate, which saves a round trip to the CPU. */
static bool upload_is_clear(const struct run *run, const struct step *wait) {
    struct ranks ranks = ranks_or(wait->ranks, only_rank(run->op.plan.rank));
    return run->device.is_unblocked &&
           channel_lowest_count(run->channel, wait->counter, &ranks, wait->value) >= wait->value;
}

static ferry_result enqueue_step(const struct run *run, void *queue, const struct step *step) {
    ferry_device *device = run->op.device;
    if (step->kind == STEP_SIGNAL)
        return DEVICE_CALL(device, write_word, queue, (void *)resolve_counter(run, step),
                           channel_word(run->channel, step->value));
    struct copy copy = resolve_copy(run, step);
    if (!copy.bytes)
        return FERRY_OK;
    return DEVICE_CALL(device, copy, queue, copy.to, copy.from, copy.bytes, copy.direction);
}

static ferry_result enqueue_chunk(const struct run *run, int64_t turn) {
    struct steps steps = {.at = run->context->steps};
    steps.stage = plan_serial_turn(&run->op.plan, turn, &steps.index);
    plan_steps(&run->op.plan, run->device.first_chunk, &steps);
    bool up = steps.stage == STAGE_UP, is_gated = false;
    const struct step *step = steps.at;
    for (; step->kind == STEP_WAIT; step++)
        is_gated |= !up || !upload_is_clear(run, step);
    if (is_gated)
        TRY(enqueue_gate(run, queue_of(steps.stage), up ? GATE_UP : GATE_DOWN, steps.index + 1));
    for (; step < steps.at + steps.count; step++)
        TRY(enqueue_step(run, run->device.context->queues[queue_of(steps.stage)], step));
    return FERRY_OK;
}

/* Both queues wait for the caller's stream, since after a failure the gates are forced open, and
 * then the downloads no longer follow the uploads. */
static ferry_result follow_caller(const struct run *run) {
    ferry_device *device = run->op.device;
    ferry_result result = FERRY_OK;
    for (int queue = 0; queue < QUEUE_COUNT && result == FERRY_OK; queue++)
        result = DEVICE_CALL(device, wait_event, run->device.context->queues[queue],
                             run->device.start_event);
    device->ops.event_release(device->context, run->device.start_event);
    return result;
}

static ferry_result enqueue_scalar(const struct run *run) {
    void *queue = run->device.context->queues[QUEUE_UP];
    TRY(scalar_queue_copy(run, queue));
    return DEVICE_CALL(run->op.device, write_word, queue, (void *)&scalar_slot_of(run)->has_landed,
                       true);
}

static ferry_result enqueue_turn(struct run *run) {
    int64_t chunks = run->op.plan.chunks, turn = run->device.turns_enqueued++;
    if (!turn)
        TRY(follow_caller(run));
    /* If the driver has blocked for long after a failure, the buffers have been given back. */
    if (op_has_completed(&run->op))
        return arena_failure(run->context->arena);
    if (!turn && run->op.scalar)
        TRY(enqueue_scalar(run));
    TRY(enqueue_chunk(run, turn));
    if (turn + 1 < 2 * chunks)
        return FERRY_PENDING;
    /* The caller's stream goes on only after a CPU has seen that nothing has failed. */
    TRY(enqueue_gate(run, QUEUE_DOWN, GATE_DONE, chunks));
    TRY(device_context_precede_replays(run, QUEUE_DOWN));
    return DEVICE_CALL(run->op.device, event_record, run->device.context->queues[QUEUE_DOWN],
                       &run->device.done_event);
}

/* If queuing fails, the failure opens the gates, and the copies that were queued must still end. */
static ferry_result stream_enqueue(struct run *run) {
    ferry_result result = enqueue_turn(run);
    if (result == FERRY_OK || result == FERRY_PENDING)
        return result;
    run->device.done_event = NULL;
    arena_fail_here(run->context->arena, result);
    for (int queue = 0; queue < QUEUE_COUNT; queue++)
        device_drain(run->op.device, run->device.context->queues[queue], DEVICE_GRACE);
    atomic_store(&run->device.is_abandoned, true);
    return result;
}

/* A run that could not be enqueued to its end has no event. */
static ferry_result stream_join(struct run *run, void *stream) {
    if (!run->device.done_event || op_has_completed(&run->op))
        return FERRY_PENDING;
    return DEVICE_CALL(run->op.device, wait_event, stream, run->device.done_event);
}

/* ---- Polling ---- */

static void open_gate(const struct run *run, enum gate gate, int64_t chunks) {
    counter *word = gate_of(run, gate);
    if (!counter_reached(atomic_load_explicit(word, memory_order_relaxed), gate_word(run, chunks)))
        atomic_store_explicit(word, gate_word(run, chunks), memory_order_release);
}

static void stream_start(struct run *run, const struct steps *steps) {
    open_gate(run, steps->stage == STAGE_UP ? GATE_UP : GATE_DOWN, steps->index + 1);
}

static bool stream_test(struct run *run) {
    int64_t end = run->device.first_chunk + run->op.plan.chunks;
    return atomic_load(&run->device.is_abandoned) ||
           (channel_has_reached(run->channel, COUNTER_DOWN, run->op.plan.rank, end) &&
            channel_has_reached(run->channel, COUNTER_UP, run->op.plan.rank, end));
}

static void stream_cancel(struct run *run) {
    open_gate(run, GATE_UP, run->op.plan.chunks);
    open_gate(run, GATE_DOWN, run->op.plan.chunks);
}

/* The caller may free its buffers as soon as its stream goes on, so this gate opens last. */
static void stream_finish(struct run *run) {
    open_gate(run, GATE_DONE, run->op.plan.chunks);
}

const struct executor stream_executor = {stream_prepare, stream_enqueue, stream_join,
                                         stream_start,   stream_test,    stream_cancel,
                                         stream_finish,  scalar_take};

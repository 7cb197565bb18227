#include "exec/message_kernels.h"

#include "exec/capture.h"
#include "exec/kernel.h"

/* ---- Batches ---- */

static bool is_send(const struct run *run) {
    return run->op.plan.descriptor.kind == KIND_SEND;
}

static int channel_of(const struct run *run) {
    return kernel_end_channel(run->op.plan.peer, is_send(run));
}

static bool receives_overlap(const struct run *a, const struct run *b) {
    return !is_send(a) && !is_send(b) &&
           spans_overlap(span_at(a->op.recv[0], a->op.plan.descriptor.bytes),
                         span_at(b->op.recv[0], b->op.plan.descriptor.bytes));
}

/* The messages of one launch. */
struct batch {
    int count;
    struct run *runs[KERNEL_MAX_MESSAGES];
};

/* Overlapping receives land in the order of their posting, so each needs a later launch. */
static bool must_wait(const struct run *run, const struct run *first, const struct batch *batch) {
    for (; first != run; first = first->next)
        if (receives_overlap(first, run))
            return true;
    for (int i = 0; i < batch->count; i++)
        if (receives_overlap(batch->runs[i], run))
            return true;
    return false;
}

static uint32_t channels_from(const struct run *run) {
    uint32_t channels = 0;
    for (; run; run = run->next)
        channels |= 1U << channel_of(run);
    return channels;
}

/* Takes the next message of every channel, for as long as they all fit. A launch waits for the one
 * before, so the nth messages must share one: ranks that each left their nth receive to a later
 * launch than their nth send would wait for each other. */
static void fill_batch(struct run **first, struct batch *batch) {
    int before;
    *batch = (struct batch){.runs = {*first}};
    do {
        uint32_t seen = 0;
        before = batch->count;
        for (struct run **link = first, *run; (run = *link);) {
            bool is_taken = !(seen >> channel_of(run) & 1) && !must_wait(run, *first, batch);
            seen |= 1U << channel_of(run);
            if (is_taken) {
                batch->runs[batch->count++] = run;
                *link = run->next;
            } else {
                link = &run->next;
            }
        }
    } while (batch->count > before &&
             batch->count + __builtin_popcount(channels_from(*first)) <= KERNEL_MAX_MESSAGES);
}

static void add_end(const struct batch *batch, int channel, struct kernel_messages *parameters,
                    uint16_t *planned) {
    struct kernel_end *end = &parameters->ends[parameters->end_count];
    *end = (struct kernel_end){0, (uint16_t)kernel_end_peer(channel), kernel_end_sends(channel),
                               *planned, 0};
    for (int i = 0; i < batch->count; i++) {
        const struct run *run = batch->runs[i];
        if (channel_of(run) != channel)
            continue;
        struct kernel_message *message = &parameters->messages[(*planned)++];
        kernel_plan_message(&run->op.plan, run->op.recv[0], message);
        capture_write_record(run, run->op.plan.tag, message->record);
        end->pair = run->device.channel_address;
        end->count++;
    }
    parameters->end_count++;
}

static uint32_t channels_of_batch(const struct batch *batch) {
    uint32_t channels = 0;
    for (int i = 0; i < batch->count; i++)
        channels |= 1U << channel_of(batch->runs[i]);
    return channels;
}

static struct kernel_launch plan_batch(const struct batch *batch,
                                       struct kernel_messages *parameters) {
    const struct run *any = batch->runs[0];
    *parameters = (struct kernel_messages){
        (uintptr_t)any->device.context->kernel_state, any->device.context->kernel_owner,
        .blocks =
            (uint32_t)kernel_pair_blocks(any->op.plan.limits->kernel_blocks, any->op.plan.size),
        .spin_limit_ms = kernel_spin_limit(any), .turn = kernel_next_turn(any)};
    uint32_t used = channels_of_batch(batch);
    uint16_t planned = 0;
    for (int channel = KERNEL_FIRST_END; channel < KERNEL_CHANNELS; channel++)
        if (used >> channel & 1)
            add_end(batch, channel, parameters, &planned);
    return (struct kernel_launch){KERNEL_FOR_MESSAGES,
                                  (int)(parameters->end_count * parameters->blocks),
                                  .parameters = parameters};
}

/* Returns how many there are. */
static int list_chains(const struct kernel_context *kernels, uint32_t channels,
                       void *chains[KERNEL_ENDS]) {
    int count = 0;
    for (int channel = KERNEL_FIRST_END; channel < KERNEL_CHANNELS; channel++)
        if (channels >> channel & 1)
            chains[count++] = kernels->chains[channel];
    return count;
}

static bool any_receives_overlap(const struct run *first) {
    for (const struct run *run = first; run; run = run->next)
        if (must_wait(run, first, &(struct batch){0}))
            return true;
    return false;
}

/* Receives that overlap take several launches, and none of those may wait for a send. So the sends
 * then run beside them. */
static void part_sends(struct run *first, struct run_list *sends, struct run_list *receives) {
    for (struct run *run = first, *next; run; run = next) {
        next = run->next;
        run_list_add(is_send(run) ? sends : receives, run);
    }
}

/* ---- In a graph ---- */

/* Returns the channels of earlier receives that the batch overlaps, and that nothing has joined. */
static uint32_t channels_to_follow(struct kernel_context *kernels, const struct batch *batch) {
    uint32_t channels = 0;
    const struct run *earlier;
    TAILQ_FOREACH (earlier, &kernels->unjoined_receives, device.listed)
        for (int i = 0; i < batch->count; i++)
            if (receives_overlap(earlier, batch->runs[i]))
                channels |= 1U << channel_of(earlier);
    return channels;
}

static ferry_result capture_batch(const struct batch *batch) {
    const struct run *any = batch->runs[0];
    struct kernel_context *kernels = &any->context->kernels;
    struct kernel_messages parameters;
    struct kernel_launch launch = plan_batch(batch, &parameters);
    void *chains[KERNEL_ENDS], *events[KERNEL_MAX_MESSAGES] = {0};
    int chain_count =
        list_chains(kernels, channels_of_batch(batch) | channels_to_follow(kernels, batch), chains);
    ferry_result result = KERNEL_CALL(any->op.device, capture, any->op.stream, &launch, chains,
                                      chain_count, events, batch->count);
    for (int i = 0; i < batch->count; i++) {
        struct run *run = batch->runs[i];
        run->device.done_event = events[i];
        run->device.is_listed = !is_send(run);
        if (run->device.is_listed)
            TAILQ_INSERT_TAIL(&kernels->unjoined_receives, run, device.listed);
    }
    return result;
}

static ferry_result capture_in_batches(struct run *first) {
    while (first) {
        struct batch batch;
        fill_batch(&first, &batch);
        TRY(capture_batch(&batch));
    }
    return FERRY_OK;
}

ferry_result messages_capture(struct run *first) {
    bool has_branches = !first->op.device->needs_proof;
    for (struct run *run = first; run; run = run->next)
        TRY(capture_attach(run, channel_of(run)));
    if (!any_receives_overlap(first))
        return capture_in_batches(first);
    if (!has_branches)
        return fail(FERRY_UNSUPPORTED,
                    "on an Intel card, the receives of a captured group must not overlap");
    struct run_list sends = {0}, receives = {0};
    part_sends(first, &sends, &receives);
    TRY(capture_in_batches(sends.first));
    return capture_in_batches(receives.first);
}

void messages_forget_captured(struct run *run) {
    if (run->device.is_listed)
        TAILQ_REMOVE(&run->context->kernels.unjoined_receives, run, device.listed);
    run->device.is_listed = false;
}

/* ---- Eager ---- */

static ferry_result eager_join(struct run *run, void *stream) {
    if (run->op.joins_stream && stream == run->op.stream)
        return FERRY_OK;
    return KERNEL_CALL(run->op.device, chain_wait, stream,
                       run->context->kernels.chains[channel_of(run)]);
}

static const struct executor eager_executor = {.join = eager_join};

static ferry_result follow_callers(const struct run *first, void *queue) {
    ferry_device *device = first->op.device;
    for (const struct run *run = first, *before = NULL; run; before = run, run = run->next) {
        void *event;
        if (before && before->op.stream == run->op.stream)
            continue;
        TRY(DEVICE_CALL(device, event_record, run->op.stream, &event));
        ferry_result result = DEVICE_CALL(device, wait_event, queue, event);
        DEVICE_OP(device, event_release, event);
        TRY(result);
    }
    return FERRY_OK;
}

/* The chains order the launches with those of other streams and of graphs. */
static ferry_result launch_in(struct run *first, void *stream) {
    ferry_device *device = first->op.device;
    void *chains[KERNEL_ENDS];
    int chain_count = list_chains(&first->context->kernels, channels_from(first), chains);
    for (int i = 0; i < chain_count; i++)
        TRY(KERNEL_CALL(device, chain_wait, stream, chains[i]));
    ferry_result result = FERRY_OK;
    while (first && result == FERRY_OK) {
        struct batch batch;
        struct kernel_messages parameters;
        fill_batch(&first, &batch);
        struct kernel_launch launch = plan_batch(&batch, &parameters);
        result = KERNEL_CALL(device, launch, stream, &launch);
    }
    for (int i = 0; i < chain_count; i++)
        TRY(KERNEL_CALL(device, chain_extend, stream, chains[i]));
    return result;
}

static ferry_result launch_beside(struct run *first, enum queue queue) {
    if (!first)
        return FERRY_OK;
    TRY(follow_callers(first, first->device.context->queues[queue]));
    return launch_in(first, first->device.context->queues[queue]);
}

ferry_result messages_attach(struct run *run) {
    return capture_attach(run, channel_of(run));
}

ferry_result messages_launch(struct run *first) {
    void *stream = first->op.stream;
    bool overlap = any_receives_overlap(first), stays_in_stream = !overlap;
    for (struct run *run = first; run; run = run->next) {
        TRY(messages_attach(run));
        run->executor = &eager_executor;
        stays_in_stream &= run->op.joins_stream && run->op.stream == stream;
    }
    if (stays_in_stream)
        return launch_in(first, stream);
    for (struct run *run = first; run; run = run->next)
        run->op.joins_stream = false;
    if (!overlap)
        return launch_beside(first, QUEUE_UP);
    struct run_list sends = {0}, receives = {0};
    part_sends(first, &sends, &receives);
    TRY(launch_beside(sends.first, QUEUE_UP));
    return launch_beside(receives.first, QUEUE_DOWN);
}

#include "exec/capture.h"

#include "device/kernel_trials.h"
#include "exec/kernel.h"

#include <string.h>

#define WAY_OUT "; make the call outside the graph (in vLLM, use --enforce-eager)"

static const char *why_unproved(const struct kernel_context *kernels, const ferry_device *device,
                                void *stream) {
    return !atomic_load(&kernels->is_proof_over)
               ? "the ranks have not proved Ferry's kernels yet, which takes a collective that all "
                 "of them wait for"
           : !kernels->proved                  ? kernels->refusal
           : kernels->proved->device != device ? "the group has proved its kernels on another card"
           : !device->kernels->takes_launches(device->kernel_context, stream)
               ? "the command list cannot run kernels"
               : NULL;
}

ferry_result capture_check(const struct exec_context *context, const ferry_device *device,
                           void *stream) {
    const struct arena *arena = context->arena;
    const struct device_context *earlier = context->kernels.captured_on;
    const char *reason =
        arena->topology.hosts > 1              ? "the group has ranks on several hosts"
        : arena->size > KERNEL_MAX_RANKS       ? "the group has more than 8 ranks"
        : arena->path == PATH_COPY             ? "FERRY_PATH is \"copy\""
        : earlier && earlier->device != device ? "the group has graphs on another device"
        : device->needs_proof                  ? why_unproved(&context->kernels, device, stream)
        : !device->kernels
            ? "Ferry has kernels only for Intel cards, and CUDA cards on the import route"
        : !(device->capabilities & CAPABILITY_KERNELS)
            ? "Ferry's kernels have not passed their check on this card"
            : NULL;
    if (reason)
        return fail(FERRY_UNSUPPORTED, "graph capture is not supported, as %s" WAY_OUT, reason);
    uint64_t capture = 0;
    if (KERNEL_CALL(device, capture_of, stream, &capture) != FERRY_OK || !capture)
        return fail(FERRY_UNSUPPORTED, "the stream's capture has ended, or an error has broken it");
    return FERRY_OK;
}

/* ---- What all captured ops need ---- */

/* After its capture has ended, an op needs no join: it ends when its graph does. */
static ferry_result captured_join(struct run *run, void *stream) {
    ferry_device *device = run->op.device;
    uint64_t of_stream = 0, of_own_stream = 0;
    TRY(KERNEL_CALL(device, capture_of, stream, &of_stream));
    TRY(KERNEL_CALL(device, capture_of, run->op.stream, &of_own_stream));
    if (of_stream != run->device.capture && of_own_stream != run->device.capture)
        return FERRY_OK;
    if (!device->needs_proof)
        return DEVICE_CALL(device, wait_event, stream, run->device.done_event);
    return stream == run->op.stream || !of_stream
               ? FERRY_OK
               : fail(FERRY_UNSUPPORTED,
                      "on an Intel card, a captured call can be joined only to its own stream");
}

static const struct executor captured_executor = {.join = captured_join};

static ferry_result attach(struct run *run, int channel) {
    struct kernel_context *kernels = &run->context->kernels;
    ferry_device *device = run->op.device;
    run->executor = &captured_executor;
    TRY(capture_check(run->context, device, run->op.stream));
    TRY(KERNEL_CALL(device, capture_of, run->op.stream, &run->device.capture));
    TRY(device_context_attach_kernels(run, channel));
    if (!kernels->captured_on && !device->needs_proof)
        TRY(device_drain(device, device->queues[QUEUE_DOWN], run->op.timeout));
    kernels->captured_on = run->device.context;
    if (!kernels->chains[channel] && !device->needs_proof)
        TRY(KERNEL_CALL(device, chain_create, &kernels->chains[channel]));
    return FERRY_OK;
}

static void write_record(const struct run *run, int tag, uint64_t words[KERNEL_RECORD_WORDS]) {
    struct kernel_record record = {run->op.plan.descriptor, run->bytes_sent, run->bytes_received,
                                   (uint32_t)MIN(run->op.timeout / MILLISECOND, UINT32_MAX), tag};
    memcpy(words, &record, sizeof record);
}

ferry_result capture_collective(struct run *run) {
    struct kernel_collective parameters;
    TRY(kernel_check_op(run));
    TRY(attach(run, KERNEL_REPLAYS));
    run->device.round = KERNEL_FIRST_ROUND;
    struct kernel_launch launch = kernel_launch_of(run, &parameters);
    write_record(run, 0, parameters.record);
    return KERNEL_CALL(run->op.device, capture, run->op.stream, &launch,
                       &run->context->kernels.chains[KERNEL_REPLAYS], 1, &run->device.done_event,
                       1);
}

/* ---- Messages ---- */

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

static int count_channels(const struct run *run) {
    uint32_t channels = 0;
    for (; run; run = run->next)
        channels |= 1U << channel_of(run);
    return __builtin_popcount(channels);
}

/* Takes the next message of every channel, for as long as they all fit. A launch waits for the one
 * before, so the nth messages must share one: ranks that each left their nth receive to a later
 * launch than their nth send would wait for each other. */
static void fill_batch(struct run **first, struct batch *batch) {
    int before;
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
    } while (batch->count > before && batch->count + count_channels(*first) <= KERNEL_MAX_MESSAGES);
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
        write_record(run, run->op.plan.tag, message->record);
        end->pair = run->device.channel_address;
        end->count++;
    }
    parameters->end_count++;
}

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
    struct kernel_messages parameters = {
        (uintptr_t)any->device.context->kernel_state, any->device.context->kernel_owner,
        .blocks =
            (uint32_t)kernel_pair_blocks(any->op.plan.limits->kernel_blocks, any->op.plan.size),
        .spin_limit_ms = kernel_spin_limit(any), .turn = kernel_next_turn(any)};
    uint32_t used = 0, followed = channels_to_follow(kernels, batch);
    for (int i = 0; i < batch->count; i++)
        used |= 1U << channel_of(batch->runs[i]);
    void *chains[KERNEL_ENDS], *events[KERNEL_MAX_MESSAGES] = {0};
    int chain_count = 0;
    uint16_t planned = 0;
    for (int channel = KERNEL_FIRST_END; channel < KERNEL_CHANNELS; channel++) {
        if (used >> channel & 1)
            add_end(batch, channel, &parameters, &planned);
        if ((used | followed) >> channel & 1)
            chains[chain_count++] = kernels->chains[channel];
    }
    struct kernel_launch launch = {KERNEL_FOR_MESSAGES,
                                   (int)(parameters.end_count * parameters.blocks),
                                   .parameters = &parameters};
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
        struct batch batch = {0};
        fill_batch(&first, &batch);
        TRY(capture_batch(&batch));
    }
    return FERRY_OK;
}

static bool any_receives_overlap(const struct run *first) {
    for (const struct run *run = first; run; run = run->next)
        if (must_wait(run, first, &(struct batch){0}))
            return true;
    return false;
}

/* Receives that overlap take several launches, and none of those may wait for a send. So the sends
 * then get a branch of their own. */
ferry_result capture_messages(struct run *first) {
    for (struct run *run = first; run; run = run->next)
        TRY(attach(run, channel_of(run)));
    if (!any_receives_overlap(first))
        return capture_in_batches(first);
    if (first->op.device->needs_proof)
        return fail(FERRY_UNSUPPORTED,
                    "on an Intel card, the receives of a captured group must not overlap");
    struct run_list sends = {0}, receives = {0};
    for (struct run *run = first, *next; run; run = next) {
        next = run->next;
        run_list_add(is_send(run) ? &sends : &receives, run);
    }
    TRY(capture_in_batches(sends.first));
    return capture_in_batches(receives.first);
}

void capture_forget(struct run *run) {
    if (run->device.is_listed)
        TAILQ_REMOVE(&run->context->kernels.unjoined_receives, run, device.listed);
    run->device.is_listed = false;
}

/* ---- Leaving ---- */

ferry_result capture_drain(struct exec_context *context, int64_t timeout) {
    const struct kernel_context *kernels = &context->kernels;
    if (!kernels->captured_on)
        return FERRY_OK;
    ferry_device *device = kernels->captured_on->device;
    if (device->needs_proof)
        return kernels_drain(device, kernels->captured_on->kernel_state, timeout);
    void *queue = kernels->captured_on->queues[QUEUE_DOWN];
    for (int channel = 0; channel < KERNEL_CHANNELS; channel++)
        if (kernels->chains[channel])
            TRY(KERNEL_CALL(device, chain_wait, queue, kernels->chains[channel]));
    return device_drain(device, queue, timeout);
}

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

ferry_result capture_attach(struct run *run, int channel) {
    struct kernel_context *kernels = &run->context->kernels;
    ferry_device *device = run->op.device;
    if (!run->record.is_eager) {
        run->executor = &captured_executor;
        TRY(capture_check(run->context, device, run->op.stream));
        TRY(KERNEL_CALL(device, capture_of, run->op.stream, &run->device.capture));
    }
    TRY(device_context_attach_kernels(run, channel));
    if (!kernels->captured_on && !device->needs_proof)
        TRY(device_drain(device, device->queues[QUEUE_DOWN], run->op.timeout));
    if (!kernels->captured_on)
        kernels->captured_on = run->device.context;
    if (!kernels->chains[channel] && !device->needs_proof) {
        TRY(KERNEL_CALL(device, chain_create, &kernels->chains[channel]));
        atomic_fetch_or(&kernels->chained, 1U << channel);
    }
    return FERRY_OK;
}

void capture_write_record(const struct run *run, int tag, uint64_t words[KERNEL_RECORD_WORDS]) {
    struct kernel_record record = {
        run->op.plan.descriptor, run->bytes_sent,
        run->bytes_received,     (uint32_t)MIN(run->op.timeout / MILLISECOND, KERNEL_NO_TIMEOUT),
        run->record.is_eager,    tag};
    memcpy(words, &record, sizeof record);
}

ferry_result capture_collective(struct run *run) {
    struct kernel_collective parameters;
    TRY(kernel_check_op(run));
    TRY(capture_attach(run, KERNEL_REPLAYS));
    run->device.round = KERNEL_FIRST_ROUND;
    struct kernel_launch launch = kernel_launch_of(run, &parameters);
    capture_write_record(run, 0, parameters.record);
    return KERNEL_CALL(run->op.device, capture, run->op.stream, &launch,
                       &run->context->kernels.chains[KERNEL_REPLAYS], 1, &run->device.done_event,
                       1);
}

/* ---- Leaving ---- */

ferry_result capture_query(struct exec_context *context, int64_t timeout) {
    const struct kernel_context *kernels = &context->kernels;
    uint32_t chained = atomic_load(&kernels->chained);
    if (!chained && !(atomic_load(&kernels->is_proof_over) && kernels->captured_on))
        return FERRY_OK;
    ferry_device *device = kernels->captured_on->device;
    if (device->needs_proof) {
        ferry_result result = kernels_drain(device, kernels->captured_on->kernel_state, timeout);
        return result == FERRY_TIMEOUT ? FERRY_PENDING : result;
    }
    bool done = true;
    for (int channel = 0; done && channel < KERNEL_CHANNELS; channel++)
        if (chained >> channel & 1)
            TRY(KERNEL_CALL(device, chain_query, kernels->chains[channel], &done));
    return done ? FERRY_OK : FERRY_PENDING;
}

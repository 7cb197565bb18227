/* The executors of eager collectives on the kernel path. */
#include "exec/kernel.h"

#include "exec/proxy.h"

#include <inttypes.h>

/* ---- Launches ---- */

/* No key covers a rank's exchange with itself. */
ferry_result kernel_check_op(const struct run *run) {
    const struct plan *plan = &run->op.plan;
    uint64_t sent = plan->blocks.to[plan->rank], expected = plan->blocks.from[plan->rank];
    int rank = arena_global_rank(run->context->arena);
    if (plan->descriptor.open_ended && sent != expected)
        return fail(FERRY_MISMATCH,
                    "in all_to_all, rank %d sends %" PRIu64
                    " bytes to rank %d, which expects %" PRIu64,
                    rank, sent, rank, expected);
    if (plan->descriptor.bytes > kernel_max_block_bytes(plan->limits))
        return fail(FERRY_SYSTEM_ERROR, "a kernel takes blocks of up to %" PRIu64 " bytes",
                    kernel_max_block_bytes(plan->limits));
    return FERRY_OK;
}

/* The watchdog ends a wait at its timeout. This is for a kernel that never sees that. */
uint32_t kernel_spin_limit(const struct run *run) {
    int64_t limit = run->op.timeout + 2 * DEVICE_GRACE;
    return run->op.plan.limits->steps_large_ops ? (uint32_t)MIN(limit / MILLISECOND, INT32_MAX) : 0;
}

uint32_t kernel_next_turn(const struct run *run) {
    bool takes_turns = run->op.device->needs_proof && run->record.is_unscheduled;
    return takes_turns ? ++run->context->kernels.turns : 0;
}

struct kernel_launch kernel_launch_of(const struct run *run, struct kernel_collective *parameters) {
    int blocks = kernel_plan_collective(&run->op.plan, run->op.send, run->op.recv, parameters);
    parameters->mailboxes = run->device.channel_address;
    parameters->mailbox_stride = (uint32_t)run->context->arena->kernel_mailbox_bytes;
    parameters->state = (uintptr_t)run->device.context->kernel_state;
    parameters->owner = run->device.context->kernel_owner;
    parameters->scalar = (uintptr_t)run->op.scalar;
    parameters->round = run->device.round;
    parameters->spin_limit_ms = kernel_spin_limit(run);
    parameters->turn = kernel_next_turn(run);
    return (struct kernel_launch){KERNEL_FOR_COLLECTIVES, blocks, parameters,
                                  .is_joined = run->op.joins_stream};
}

static struct kernel_report *report_of(const struct run *run) {
    return kernel_own_report(run->context->arena, KERNEL_EAGER);
}

static bool has_ended(const struct run *run, uint64_t round) {
    return !round || kernel_has_reached(kernel_load(&report_of(run)->ended.word), round);
}

/* Queues wait on these words' low halves, and compare cyclically, so 0 could count as any round. */
static void start_counting(struct kernel_report *report) {
    kernel_store(&report->begun.word, KERNEL_FIRST_ROUND - 1);
    kernel_store(&report->ended.word, KERNEL_FIRST_ROUND - 1);
}

static ferry_result attach(struct run *run) {
    TRY(kernel_check_op(run));
    TRY(device_context_attach_kernels(run, KERNEL_EAGER));
    if (!run->context->kernels.eager_rounds)
        start_counting(report_of(run));
    run->device.round = KERNEL_FIRST_ROUND + run->context->kernels.eager_rounds++;
    return FERRY_OK;
}

/* Later launches on the device follow its first one, so only that waits for the state. */
static ferry_result launch(struct run *run, void *stream) {
    struct exec_context *exec = run->context;
    struct kernel_collective parameters;
    struct kernel_launch launch = kernel_launch_of(run, &parameters);
    if (!run->device.context->has_launched)
        TRY(DEVICE_CALL(run->op.device, wait_event, stream, run->device.context->state_is_ready));
    run->device.context->has_launched = true;
    TRY(arena_failure(exec->arena));
    TRY(KERNEL_CALL(run->op.device, launch, stream, &launch));
    atomic_store(&exec->kernels.latest_launched, run->device.round);
    atomic_store(&run->device.is_launched, true);
    return FERRY_OK;
}

static ferry_result abandon_if_failed(struct run *run, ferry_result result) {
    if (result != FERRY_OK) {
        arena_fail_here(run->context->arena, result);
        atomic_store(&run->device.is_abandoned, true);
    }
    return result;
}

static void cancel(struct run *run) {
    kernel_abort(run->context->arena, KERNEL_EAGER);
}

/* ---- In stream order ---- */

/* An op that the caller's stream must not wait for runs on Ferry's own queue. */
static void *stream_of(const struct run *run) {
    return run->op.joins_stream ? run->op.stream : run->device.context->queues[QUEUE_UP];
}

/* One handle may name a different stream on each thread. */
static bool is_same_stream(void *stream, void *other, pthread_t other_thread) {
    return stream == other && pthread_equal(pthread_self(), other_thread);
}

static ferry_result wait_for_round(const struct run *run, void *stream, uint64_t round) {
    if (has_ended(run, round))
        return FERRY_OK;
    return DEVICE_CALL(run->op.device, wait_word, stream,
                       (void *)kernel_counter(&report_of(run)->ended), (uint32_t)round);
}

static ferry_result kernel_prepare(struct run *run) {
    TRY(attach(run));
    run->device.first_gate = run->context->gates_enqueued;
    if (run->op.joins_stream)
        return FERRY_OK;
    return DEVICE_CALL(run->op.device, event_record, run->op.stream, &run->device.start_event);
}

/* Collectives end in order, so the kernel follows the latest one on each path. */
static ferry_result follow_earlier_work(struct run *run, void *stream) {
    struct kernel_context *kernels = &run->context->kernels;
    ferry_device *device = run->op.device;
    if (!run->op.joins_stream) {
        ferry_result result = DEVICE_CALL(device, wait_event, stream, run->device.start_event);
        DEVICE_OP(device, event_release, run->device.start_event);
        TRY(result);
    }
    counter *gate = &arena_own_block(run->context->arena)->gates[GATE_DONE].word;
    uint32_t open = counter_word(run->device.first_gate);
    if (!counter_reached(atomic_load(gate), open))
        TRY(DEVICE_CALL(device, wait_word, stream, (void *)gate, open));
    /* Where a stream cannot wait for a word, the op has this executor only if it need not. */
    if (!device->needs_proof &&
        !is_same_stream(stream, kernels->latest_stream, kernels->latest_thread))
        TRY(wait_for_round(run, stream, atomic_load(&kernels->latest_launched)));
    kernels->latest_stream = stream;
    kernels->latest_thread = run->device.submitter = pthread_self();
    return FERRY_OK;
}

/* Once the kernel is launched, the run must wait for it whatever fails. */
static ferry_result kernel_enqueue(struct run *run) {
    TRY(abandon_if_failed(run, follow_earlier_work(run, stream_of(run))));
    TRY(abandon_if_failed(run, launch(run, stream_of(run))));
    ferry_result result = device_context_precede_replays(run, QUEUE_UP);
    return result == FERRY_OK ? FERRY_OK : arena_fail_here(run->context->arena, result);
}

static ferry_result kernel_join(struct run *run, void *stream) {
    if (!atomic_load(&run->device.is_launched) || op_has_completed(&run->op))
        return FERRY_PENDING;
    if (is_same_stream(stream, stream_of(run), run->device.submitter))
        return FERRY_OK;
    return run->op.device->needs_proof ? FERRY_PENDING
                                       : wait_for_round(run, stream, run->device.round);
}

/* A kernel that has given up ends like any other. */
static bool own_kernel_has_ended(const struct run *run) {
    bool ended = has_ended(run, run->device.round);
    if (ended && run->op.plan.limits->steps_large_ops)
        kernel_check_report(run->context->arena, KERNEL_EAGER);
    return ended;
}

static bool kernel_test(struct run *run) {
    return atomic_load(&run->device.is_abandoned) || own_kernel_has_ended(run);
}

const struct executor kernel_executor = {kernel_prepare, kernel_enqueue, kernel_join,
                                         .test = kernel_test, .cancel = cancel};

/* ---- By the proxy ----
 *
 * The ranks have agreed on a kernel, but this one has host-ordered work in flight, which must not
 * get stuck behind a kernel that waits for a peer. So the proxy launches it only when every rank's
 * kernel has begun, or is about to be launched in this same way. */

static ferry_result proxy_kernel_prepare(struct run *run) {
    TRY(attach(run));
    return proxy_prepare(run);
}

static void launch_on_proxy(struct run *run) {
    abandon_if_failed(run, launch(run, run->device.context->queues[QUEUE_UP]));
}

static bool has_begun(const struct run *run, int rank) {
    struct kernel_mailbox *mailbox = kernel_mailbox(run->context->arena, KERNEL_EAGER, rank);
    return kernel_load(&mailbox->report.begun.word) >= run->device.round;
}

bool kernel_awaits_peers(const struct run *run) {
    return run->executor == &proxy_kernel_executor && !run->device.is_handed_over &&
           has_begun(run, run->op.plan.rank);
}

/* Unless the communicator has failed, this is called only once earlier runs have finished and the
 * caller's stream has reached this one. */
static bool proxy_kernel_test(struct run *run) {
    if (run->device.is_handed_over || arena_has_failed(run->context->arena))
        return proxy_test(run) &&
               (!atomic_load(&run->device.is_launched) || own_kernel_has_ended(run));
    if (!kernel_awaits_peers(run) && proxy_has_earlier_collective(run))
        return false;
    kernel_store(&report_of(run)->begun.word, run->device.round);
    for (int rank = 0; rank < run->op.plan.size; rank++)
        if (!has_begun(run, rank))
            return false;
    run->device.is_handed_over = true;
    proxy_call(run, launch_on_proxy);
    return false;
}

const struct executor proxy_kernel_executor = {proxy_kernel_prepare, .test = proxy_kernel_test,
                                               .cancel = cancel, .finish = proxy_finish};

/* ---- Failure ---- */

void kernel_announce_failure(struct exec_context *context) {
    const struct arena *arena = context->arena;
    FOR_EACH_CHANNEL (channel, context, KERNEL_EAGER)
        for (int block = 0; block < arena->kernel_blocks; block++)
            kernel_store(&kernel_own_report(arena, channel)->has_failed[block].word, 1);
}

void kernel_abort(const struct arena *arena, int channel) {
    kernel_store(&kernel_own_report(arena, channel)->control.word, KERNEL_ABORT);
}

void kernel_check_report(struct arena *arena, int channel) {
    uint64_t why = kernel_load(&kernel_own_report(arena, channel)->gave_up.word);
    if (why && !arena_has_failed(arena))
        arena_fail_here(arena,
                        why == KERNEL_OUT_OF_TURN
                            ? fail(FERRY_UNSUPPORTED,
                                   "two graphs of one group ran at the same time, or two branches "
                                   "of a graph; on an Intel card, replay them in one stream")
                            : fail(FERRY_TIMEOUT, "a kernel gave up a wait that had outlasted its "
                                                  "timeout, without word from the host"));
}

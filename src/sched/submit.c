#include "sched/submit.h"

#include "exec/capture.h"
#include "exec/device_context.h"
#include "exec/message_kernels.h"
#include "exec/proxy.h"
#include "plan/kernel.h"
#include "sched/refusal.h"
#include "sched/vote.h"

/* ---- Messages ---- */

static inline void count_message_bytes(struct run *run) {
    const struct descriptor *descriptor = &run->op.plan.descriptor;
    *(descriptor->kind == KIND_SEND ? &run->bytes_sent : &run->bytes_received) = descriptor->bytes;
}

static ferry_result prepare_message(struct sched *sched, struct run *run) {
    const struct plan *plan = &run->op.plan;
    bool sends = plan->descriptor.kind == KIND_SEND;
    run->record =
        (struct op_record){plan->descriptor, .tag = plan->tag, .peer = (int16_t)plan->peer};
    count_message_bytes(run);
    if (run->op.device) {
        struct channel channel = channel_of_pair(sched->exec.arena, sends ? plan->rank : plan->peer,
                                                 sends ? plan->peer : plan->rank,
                                                 message_channel_kind((struct message *)run));
        run->executor = &proxy_executor;
        TRY(device_context_attach(run, channel.region));
        TRY(run->executor->prepare(run));
    }
    return FERRY_OK;
}

/* ---- Collectives ---- */

static void widen(struct span *span, const void *start, size_t bytes) {
    if (!bytes)
        return;
    span->begin = MIN(span->begin, (uintptr_t)start);
    span->end = MAX(span->end, (uintptr_t)start + bytes);
}

/* Finds the memory that a collective touches, and counts its bytes. */
static inline void measure(struct run *run, struct span *reads, struct span *writes) {
    const struct plan *plan = &run->op.plan;
    bool splits = kind_splits(plan->descriptor.kind), reduces = kind_reduces(plan->descriptor.kind);
    uint64_t sent = 0, received = 0;
    *reads = *writes = (struct span){UINTPTR_MAX, 0};
    int distinct = kind_is_uniform(plan->descriptor.kind) ? 1 : plan->size;
    for (int rank = 0; rank < distinct; rank++) {
        uint64_t to = plan->blocks.to[rank], from = plan->blocks.from[rank];
        widen(reads, run->op.send[rank], to);
        widen(writes, run->op.recv[rank], from);
        sent = splits ? sent + to : MAX(sent, to);
        received = reduces ? MAX(received, from) : received + from;
    }
    run->bytes_sent = sent;
    run->bytes_received = received;
}

/* Collectives overlap in time, yet must act as if they ran one after another. So a run follows the
 * latest earlier one with which it shares memory. */
static void find_predecessor(struct submitter *submitter, struct run *run, int64_t finished) {
    const struct plan *plan = &run->op.plan;
    struct span reads, writes;
    measure(run, &reads, &writes);
    int64_t earlier = plan->sequence - 1;
    for (; earlier > MAX(finished, plan->sequence - OVERLAP_WINDOW); earlier--) {
        struct span its_reads = submitter->recent[earlier % OVERLAP_WINDOW].reads;
        struct span its_writes = submitter->recent[earlier % OVERLAP_WINDOW].writes;
        if (spans_overlap(reads, its_writes) || spans_overlap(writes, its_writes) ||
            spans_overlap(writes, its_reads))
            break;
    }
    run->follows = earlier;
    submitter->recent[plan->sequence % OVERLAP_WINDOW].reads = reads;
    submitter->recent[plan->sequence % OVERLAP_WINDOW].writes = writes;
}

/* A replay follows a run that the caller's stream waits for, and one that joins the chain of an
 * earlier capture. It cannot follow any other, so the caller's thread must wait for those where
 * they share memory with a graph. */
static void note_for_replays(struct submitter *submitter, struct run *run, int64_t finished) {
    const struct kernel_context *kernels = &run->context->kernels;
    if (run->record.is_stream_ordered && (run->op.joins_stream || kernels->chains[KERNEL_REPLAYS]))
        return;
    if (submitter->latest_unfollowed <= finished)
        submitter->unfollowed.count = 0;
    submitter->latest_unfollowed = run->op.plan.sequence;
    struct span reads = submitter->recent[run->op.plan.sequence % OVERLAP_WINDOW].reads;
    struct span writes = submitter->recent[run->op.plan.sequence % OVERLAP_WINDOW].writes;
    interval_set_add(&submitter->unfollowed, reads);
    interval_set_add(&submitter->unfollowed, writes);
    run->device.precedes_replays = interval_set_overlaps(&submitter->captured, reads) ||
                                   interval_set_overlaps(&submitter->captured, writes);
}

static void note_captured(struct submitter *submitter, struct run *run) {
    struct span reads, writes;
    measure(run, &reads, &writes);
    interval_set_add(&submitter->captured, reads);
    interval_set_add(&submitter->captured, writes);
    if (interval_set_overlaps(&submitter->unfollowed, reads) ||
        interval_set_overlaps(&submitter->unfollowed, writes))
        run->follows = submitter->latest_unfollowed;
}

/* Nothing that waits for a peer may be queued ahead of host-ordered copies, as a GPU may run all
 * its queues through one ring. Signals stay in order only if all runs in flight use the same
 * queues. */
static bool may_queue_ahead(const struct submitter *submitter, const struct run *run,
                            int64_t finished) {
    return submitter->may_use_streams && !proxy_has_work() &&
           (finished == submitter->collectives || submitter->streaming_on == run->op.device);
}

/* Only the CPU can verify a chunk before it is signalled. And in queues that ranks share, one
 * rank's gate could stand ahead of the other rank's copy that it waits for. */
bool submit_can_stream_on(const struct submitter *submitter, const ferry_device *device) {
    return submitter->may_use_streams && !submitter->shares_queues &&
           !submitter->sched->exec.arena->checksums && device_has_stream_order(device);
}

static bool can_stream(const struct submitter *submitter, const struct run *run) {
    const struct descriptor *descriptor = &run->op.plan.descriptor;
    return descriptor->on_device && !descriptor->open_ended &&
           submit_can_stream_on(submitter, run->device.via);
}

/* Where no stream can wait for another, a kernel can follow only those of its own stream. */
static bool may_launch_now(const struct submitter *submitter, const struct run *run,
                           int64_t finished) {
    const ferry_device *device = run->op.device;
    bool follows_in_stream = submitter->latest_stream == run->op.stream &&
                             pthread_equal(submitter->latest_thread, pthread_self());
    return run->device.may_vote && device == run->context->kernels.proved->device &&
           may_queue_ahead(submitter, run, finished) &&
           (finished == submitter->collectives || follows_in_stream) &&
           device->kernels->takes_launches(device->kernel_context, run->op.stream);
}

static void vote(struct submitter *submitter, struct run *run, int64_t finished) {
    struct plan *plan = &run->op.plan;
    struct arena *arena = run->context->arena;
    if (plan->descriptor.on_device && (arena->path != PATH_AUTO || kernel_is_faster(plan, false)))
        plan->descriptor.by_kernel =
            vote_on_kernel(arena, submitter->collectives + 1, &plan->descriptor,
                           may_launch_now(submitter, run, finished));
}

static ferry_result choose_executor(struct submitter *submitter, struct run *run,
                                    bool allows_stream_order, int64_t finished) {
    struct descriptor *descriptor = &run->op.plan.descriptor;
    bool streams = allows_stream_order && may_queue_ahead(submitter, run, finished);
    if (descriptor->by_kernel) {
        descriptor->capabilities = run->op.device->capabilities | CAPABILITY_KERNELS;
        run->executor =
            streams || run->op.device->needs_proof ? &kernel_executor : &proxy_kernel_executor;
        return run->executor->prepare(run);
    }
    TRY(device_context_attach(run,
                              descriptor->on_device ? run->channel->region : (struct region){0}));
    descriptor->capabilities = run->device.via->capabilities;
    run->executor = streams && can_stream(submitter, run) ? &stream_executor : &proxy_executor;
    return run->executor->prepare(run);
}

/* If the collective before was not stream-ordered, it has finished, and the up stage is at rest. */
static void add_to_enqueue(struct submitter *submitter, struct run *run) {
    if (!submitter->streaming_on)
        submitter->streamed_chunks = submitter->sched->collectives.cursors[STAGE_UP].first_chunk;
    run->device.first_chunk = submitter->streamed_chunks;
    submitter->streamed_chunks += run->op.plan.chunks;
    *(submitter->first_to_enqueue ? &submitter->last_to_enqueue->device.next_to_enqueue
                                  : &submitter->first_to_enqueue) = run;
    submitter->last_to_enqueue = run;
}

static ferry_result prepare_collective(struct submitter *submitter, struct run *run,
                                       bool allows_stream_order) {
    struct sched *sched = submitter->sched;
    struct plan *plan = &run->op.plan;
    int64_t finished = atomic_load(&sched->collectives.finished);
    run->channel = &sched->collectives.channel;
    /* The count starts as 0, and a store here would stall the copy into the record. */
    if (submitter->refusals)
        plan->descriptor.refusals = submitter->refusals;
    if (run->op.device)
        TRY(path_choose(&submitter->path, run, submitter->collectives + 1,
                        submitter->may_use_streams));
    if (submitter->path.takes_proved_kernels && run->op.device && run->op.device->needs_proof)
        vote(submitter, run, finished);
    if (!plan->descriptor.open_ended || plan->descriptor.by_kernel)
        plan_cut(plan, plan->descriptor.bytes);
    if (run->op.device)
        TRY(choose_executor(submitter, run, allows_stream_order, finished));
    bool streams = run->executor->enqueue != NULL;
    plan->sequence = ++submitter->collectives;
    run->record = (struct op_record){plan->descriptor, .number = plan->sequence,
                                     .is_stream_ordered = streams};
    find_predecessor(submitter, run, finished);
    if (run->op.device)
        note_for_replays(submitter, run, finished);
    if (streams) {
        add_to_enqueue(submitter, run);
        submitter->latest_stream = run->op.stream;
        submitter->latest_thread = pthread_self();
    }
    submitter->streaming_on = streams ? run->op.device : NULL;
    return FERRY_OK;
}

/* ---- Both ---- */

ferry_result submit(struct submitter *submitter, struct run *run, bool allows_stream_order) {
    struct sched *sched = submitter->sched;
    run->context = &sched->exec;
    run->executor = &cpu_executor;
    /* Collectives must reach the scheduler in the order of their numbers. */
    bool is_ordered = kind_is_collective(run->op.plan.descriptor.kind);
    if (is_ordered && pthread_mutex_trylock(&submitter->lock) != 0) {
        sched_keep_owner(sched, run);
        pthread_mutex_lock(&submitter->lock);
    }
    ferry_result result = is_ordered ? prepare_collective(submitter, run, allows_stream_order)
                                     : prepare_message(sched, run);
    bool is_inline = result == FERRY_OK && sched_accept(sched, run);
    if (is_ordered)
        pthread_mutex_unlock(&submitter->lock);
    if (is_inline)
        sched_run_inline(sched, run);
    return result == FERRY_OK ? FERRY_OK : arena_fail_here(sched->exec.arena, result);
}

ferry_result submit_check_capture(struct submitter *submitter, const ferry_device *device,
                                  void *stream) {
    pthread_mutex_lock(&submitter->lock);
    ferry_result result = capture_check(&submitter->sched->exec, device, stream);
    pthread_mutex_unlock(&submitter->lock);
    return result;
}

ferry_result submit_choose_for_message(struct submitter *submitter, const ferry_device *device,
                                       bool *by_kernel) {
    const struct exec_context *exec = &submitter->sched->exec;
    *by_kernel = atomic_load(&submitter->message_kernels_on) == device;
    if (*by_kernel || path_messages_take_proxy(exec->arena))
        return FERRY_OK;
    pthread_mutex_lock(&submitter->lock);
    ferry_result result =
        path_choose_for_message(exec, device, submitter->may_use_streams, by_kernel);
    /* The first kernel ties the communicator to its device. */
    if (result == FERRY_OK && *by_kernel && exec->kernels.captured_on)
        atomic_store(&submitter->message_kernels_on, device);
    pthread_mutex_unlock(&submitter->lock);
    return result == FERRY_OK ? FERRY_OK : arena_fail_here(exec->arena, result);
}

void submit_attach_message(struct submitter *submitter, struct run *run) {
    pthread_mutex_lock(&submitter->lock);
    run->context = &submitter->sched->exec;
    ferry_result result = messages_attach(run);
    pthread_mutex_unlock(&submitter->lock);
    if (result != FERRY_OK)
        arena_fail_here(run->context->arena, result);
}

ferry_result submit_unscheduled(struct submitter *submitter, struct run *first) {
    struct exec_context *exec = &submitter->sched->exec;
    bool is_collective = kind_is_collective(first->op.plan.descriptor.kind);
    pthread_mutex_lock(&submitter->lock);
    for (struct run *run = first; run; run = run->next) {
        run->context = exec;
        run->op.plan.sequence = 0;
        run->op.plan.descriptor.refusals = submitter->refusals;
        run->op.plan.descriptor.by_kernel = true;
        if (is_collective)
            note_captured(submitter, run);
        else
            count_message_bytes(run);
    }
    ferry_result result = is_collective            ? capture_collective(first)
                          : first->record.is_eager ? messages_launch(first)
                                                   : messages_capture(first);
    /* A channel that came into use after the failure has not been told of it. */
    if (result == FERRY_OK)
        result = arena_failure(exec->arena);
    pthread_mutex_unlock(&submitter->lock);
    return result == FERRY_OK ? FERRY_OK : arena_fail_here(exec->arena, result);
}

void submit_forget_unscheduled(struct submitter *submitter, struct run *run) {
    pthread_mutex_lock(&submitter->lock);
    messages_forget_captured(run);
    pthread_mutex_unlock(&submitter->lock);
}

void submit_refusal(struct submitter *submitter, const char *reason) {
    pthread_mutex_lock(&submitter->lock);
    refusal_record(submitter->sched->exec.arena, ++submitter->refusals, submitter->collectives,
                   reason);
    pthread_mutex_unlock(&submitter->lock);
}

struct turn submit_next_turn(struct submitter *submitter) {
    pthread_mutex_lock(&submitter->lock);
    const struct run *run = submitter->first_to_enqueue;
    struct turn turn = {run ? run->op.plan.sequence : INT64_MAX,
                        run ? run->device.turns_enqueued : 0};
    pthread_mutex_unlock(&submitter->lock);
    return turn;
}

/* Runs are enqueued in the order of their numbers, whichever thread has submitted them. Only a
 * kernel in the caller's own stream is left to its thread, as a handle may name a different stream
 * on each thread. */
void submit_enqueue_turn(struct submitter *submitter) {
    pthread_mutex_lock(&submitter->lock);
    struct run *run = submitter->first_to_enqueue;
    if (run && run->record.what.by_kernel && run->op.joins_stream &&
        !pthread_equal(run->device.submitter, pthread_self())) {
        pthread_mutex_unlock(&submitter->lock);
        sched_yield();
        return;
    }
    if (run) {
        run->device.is_unblocked =
            atomic_load(&submitter->sched->collectives.finished) >= run->follows;
        if (run->executor->enqueue(run) != FERRY_PENDING)
            submitter->first_to_enqueue = run->device.next_to_enqueue;
    }
    pthread_mutex_unlock(&submitter->lock);
}

int64_t submit_count(struct submitter *submitter) {
    pthread_mutex_lock(&submitter->lock);
    int64_t count = submitter->collectives;
    pthread_mutex_unlock(&submitter->lock);
    return count;
}

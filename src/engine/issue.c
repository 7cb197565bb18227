#include "engine/attachment.h"
#include "engine/express.h"
#include "engine/progress.h"
#include "engine/stream.h"

void collective_init(struct collective *call) {
    const struct endpoint *endpoint = call->task.endpoint;
    struct plan *plan = &call->plan;
    plan->limits = &endpoint->limits;
    plan->topology = &endpoint->arena.topology;
    plan->rank = endpoint->arena.rank;
    plan->size = endpoint->arena.size;
    plan->blocks.to = (uint64_t *)(call + 1);
    plan->blocks.from = plan->blocks.to + plan->size;
    call->factors = (double *)(plan->blocks.from + plan->size);
    call->send = (const char **)(call->factors + plan->size);
    call->recv = (char **)(call->send + plan->size);
    plan->overlapping_outputs = NULL;
    call->last_sequence = 0;
}

static void widen(struct span *span, const void *start, size_t bytes) {
    if (!bytes)
        return;
    span->begin = MIN(span->begin, (uintptr_t)start);
    span->end = MAX(span->end, (uintptr_t)start + bytes);
}

/* Calls overlap in time, yet must act as if they ran one after another. */
static void find_predecessor(struct issuer *issuer, struct collective *call, int64_t finished) {
    const struct plan *plan = &call->plan;
    struct span reads = {UINTPTR_MAX, 0}, writes = reads;
    for (int rank = 0; rank < plan->size; rank++) {
        widen(&reads, call->send[rank], plan->blocks.to[rank]);
        widen(&writes, call->recv[rank], plan->blocks.from[rank]);
    }
    int64_t earlier = plan->sequence - 1;
    for (; earlier > MAX(finished, plan->sequence - CALL_WINDOW); earlier--) {
        struct span its_reads = issuer->recent[earlier % CALL_WINDOW].reads;
        struct span its_writes = issuer->recent[earlier % CALL_WINDOW].writes;
        if (spans_overlap(reads, its_writes) || spans_overlap(writes, its_writes) ||
            spans_overlap(writes, its_reads))
            break;
    }
    call->follows = earlier;
    issuer->recent[plan->sequence % CALL_WINDOW].reads = reads;
    issuer->recent[plan->sequence % CALL_WINDOW].writes = writes;
}

/* A gate must never be queued ahead of host-ordered copies, as a GPU may run all its queues through
 * one ring. Posts stay in order only if all calls in flight use the same two queues. */
static bool can_stream(const struct collective *call, int64_t finished) {
    const struct endpoint *endpoint = call->task.endpoint;
    const struct issuer *issuer = &endpoint->issuer;
    const struct descriptor *descriptor = &call->plan.descriptor;
    return descriptor->on_device && !descriptor->open_ended && endpoint->may_use_streams &&
           device_has_stream_order(call->task.device) && !progress_has_host_ordered_work() &&
           (finished == issuer->calls || issuer->streaming_on == call->task.device);
}

static void describe(struct task *task, const struct plan *plan) {
    enum kind kind = plan->descriptor.kind;
    task->record = (struct op_record){plan->descriptor, .number = plan->sequence,
                                      .is_stream_ordered = task->stream_ordered};
    uint64_t sent = 0, received = 0;
    for (int rank = 0; rank < plan->size; rank++) {
        uint64_t to = plan->blocks.to[rank], from = plan->blocks.from[rank];
        sent = kind_splits(kind) ? sent + to : MAX(sent, to);
        received = kind_reduces(kind) ? MAX(received, from) : received + from;
    }
    task->bytes_sent = sent;
    task->bytes_received = received;
}

static ferry_result issue(struct collective *call, void ***queues) {
    struct task *task = &call->task;
    struct endpoint *endpoint = task->endpoint;
    struct issuer *issuer = &endpoint->issuer;
    struct plan *plan = &call->plan;
    int64_t finished = atomic_load(&endpoint->stages.finished);
    task->stream_ordered = can_stream(call, finished);

    if (task->device) {
        size_t bytes = plan->descriptor.on_device ? arena_collective_bytes(&endpoint->arena) : 0;
        TRY(attachment_prepare(task, endpoint->arena.base, bytes, queues));
        TRY(progress_watch_stream(task));
    }
    plan->sequence = ++issuer->calls;
    plan->descriptor.refusals = issuer->refusals;
    call->is_published = call->is_checked = false;
    describe(task, plan);
    issuer->streaming_on = task->stream_ordered ? task->device : NULL;
    find_predecessor(issuer, call, finished);
    if (!plan->descriptor.open_ended) {
        plan_cut(plan, plan->descriptor.bytes);
        call->first_round = plan->chunks ? atomic_fetch_add(&issuer->rounds, plan->chunks)
                                         : atomic_load(&issuer->rounds);
    }
    if (express_submit(call))
        return FERRY_OK;
    /* First, because queuing may block until the engine has opened some gates. */
    progress_submit(task);
    return task->stream_ordered ? stream_queue(call, *queues) : FERRY_OK;
}

ferry_result collective_issue(struct collective *call) {
    struct endpoint *endpoint = call->task.endpoint;
    void **queues = NULL;
    pthread_mutex_lock(&endpoint->issuer.lock);
    ferry_result result = issue(call, &queues);
    pthread_mutex_unlock(&endpoint->issuer.lock);
    if (result == FERRY_OK)
        return FERRY_OK;
    arena_fail_here(&endpoint->arena, result);
    if (queues)
        stream_abandon(call, queues);
    return arena_failure(&endpoint->arena);
}

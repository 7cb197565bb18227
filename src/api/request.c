#include "api/request.h"

#include "device/device.h"
#include "exec/executor.h"

#include <stdlib.h>

int64_t deadline_after(int64_t timeout_ms) {
    if (timeout_ms < 0)
        return ETERNITY;
    return timeout_ms ? clock_now() + from_milliseconds(timeout_ms) : 0;
}

ferry_result fail_inherited(const char *name) {
    return fail(FERRY_INVALID_ARGUMENT,
                "ferry_%s: comm belongs to the process that this one was forked from", name);
}

/* ---- One op ---- */

void user_op_free(struct user_op *op) {
    ferry_comm *comm = op->comm;
    ferry_device *device = op->run.op.device;
    if (comm_is_inherited(comm))
        return;
    if (op->run.record.is_unscheduled)
        submit_forget_unscheduled(&comm->submitter, &op->run);
    if (device && op->run.device.done_event && op->run.record.is_unscheduled)
        device->kernels->release_captured(device->kernel_context, op->run.device.done_event);
    else if (device && op->run.device.done_event)
        device->ops.event_release(device->context, op->run.device.done_event);
    if (device)
        ferry_device_release(device);
    bool keeps_comm = op->run.keeps_owner;
    if (!run_is_on_stack(&op->run))
        run_release(&op->run);
    if (keeps_comm)
        refcount_release(&comm->references);
}

static ferry_result wait_until(struct user_op *op, int64_t deadline) {
    if (comm_is_inherited(op->comm))
        return fail_inherited("wait");
    if (op->run.record.is_unscheduled && op->run.record.is_stream_ordered)
        return fail(FERRY_UNSUPPORTED, "ferry_wait: the host cannot wait for %s; use ferry_join",
                    op->run.record.is_eager
                        ? "a message under FERRY_STREAM_MESSAGE"
                        : "a captured call, which runs only when its graph is replayed");
    if (deadline)
        progress_wait(&op->comm->progress, &op->run.op, deadline);
    return comm_op_result(op->comm, &op->run);
}

/* Such an op has failed and uses no buffer. Its caller does not wait for it to complete, as
 * `holds_streams` may put that off until the program has seen the failure and aborted. */
static bool was_never_launched(const struct run *run) {
    return run->executor == &kernel_executor && atomic_load(&run->device.is_abandoned);
}

ferry_result user_op_join(struct user_op *op, void *stream) {
    struct run *run = &op->run;
    if (!run->record.is_stream_ordered || comm_is_inherited(op->comm))
        return wait_until(op, ETERNITY);
    if (was_never_launched(run))
        return arena_failure(&op->comm->arena);
    atomic_store_explicit(&run->op.is_joined, true, memory_order_relaxed);
    ferry_result result = run->executor->join(run, stream);
    if (run->record.is_unscheduled)
        submit_forget_unscheduled(&op->comm->submitter, run);
    if (result == FERRY_OK)
        return FERRY_OK;
    if (result == FERRY_PENDING)
        return wait_until(op, ETERNITY);
    arena_fail_here(&op->comm->arena, result);
    wait_until(op, ETERNITY);
    return arena_failure(&op->comm->arena);
}

ferry_result user_op_run_blocking(struct user_op *op) {
    ferry_result result = submit(&op->comm->submitter, &op->run, true);
    /* Then the op is over, and another thread may already have freed its communicator. */
    if (!op->run.keeps_owner)
        return result;
    if (result == FERRY_OK)
        result = wait_until(op, ETERNITY);
    user_op_free(op);
    return result;
}

/* ---- Requests ---- */

ferry_result request_create(ferry_request **request) {
    *request = calloc(1, sizeof **request);
    return *request ? FERRY_OK : fail_system("cannot allocate a request");
}

void request_add(ferry_request *request, struct user_op *op) {
    *(request->first ? &request->last->next_in_request : &request->first) = op;
    request->last = op;
}

void request_move(ferry_request *to, ferry_request *from) {
    if (!from->first)
        return;
    request_add(to, from->first);
    to->last = from->last;
    from->first = NULL;
}

/* After a failure this still waits for every op, as only then are all buffers the caller's. */
ferry_result ferry_wait(ferry_request *request, int64_t timeout_ms) {
    if (!request)
        return fail(FERRY_INVALID_ARGUMENT, "ferry_wait: request is NULL");
    launch_collected();
    int64_t deadline = deadline_after(timeout_ms);
    struct user_op *failed = NULL;
    for (struct user_op *op = request->first; op; op = op->next_in_request) {
        ferry_result result = wait_until(op, deadline);
        if (result == FERRY_PENDING)
            return result;
        if (result != FERRY_OK && !failed)
            failed = op;
    }
    return failed ? wait_until(failed, 0) : FERRY_OK;
}

/* With a NULL `stream`, each op joins its own. */
static ferry_result join_all(ferry_request *request, void *const *stream) {
    struct user_op *failed = NULL;
    for (struct user_op *op = request->first; op; op = op->next_in_request) {
        if (user_op_join(op, stream ? *stream : op->run.op.stream) == FERRY_OK)
            continue;
        failed = op;
        if (op->run.record.is_stream_ordered && was_never_launched(&op->run))
            continue;
        ferry_result waited = ferry_wait(request, FERRY_FOREVER);
        if (!comm_is_inherited(op->comm))
            TRY(arena_failure(&op->comm->arena));
        return waited;
    }
    return failed ? arena_failure(&failed->comm->arena) : FERRY_OK;
}

ferry_result ferry_join(ferry_request *request, void *stream) {
    if (!request)
        return fail(FERRY_INVALID_ARGUMENT, "ferry_join: request is NULL");
    launch_collected();
    return join_all(request, &stream);
}

void ferry_expect(ferry_request *request) {
    for (struct user_op *op = request ? request->first : NULL; op; op = op->next_in_request)
        atomic_fetch_add(&op->run.op.waiters, 1);
}

bool ferry_request_is_stream_ordered(const ferry_request *request) {
    if (!request || !request->first)
        return false;
    for (const struct user_op *op = request->first; op; op = op->next_in_request)
        if (!op->run.record.is_stream_ordered)
            return false;
    return true;
}

void ferry_request_free(ferry_request *request) {
    for (struct user_op *op = request ? request->first : NULL, *next; op; op = next) {
        next = op->next_in_request;
        user_op_free(op);
    }
    free(request);
}

ferry_result request_finish(ferry_request *request) {
    ferry_result result = join_all(request, NULL);
    ferry_request_free(request);
    return result;
}

/* How a call ends: at once with a request, in a group, or by waiting. */
#include "api/call.h"
#include "device/device.h"
#include "engine/progress.h"

#include <stdlib.h>

/* A chain of tasks. It holds a reference to each, and to each one's device. */
struct ferry_request {
    struct task *first, *last;
};

static _Thread_local ferry_request *open_group;

bool group_is_open(void) {
    return open_group != NULL;
}

static ferry_result request_create(ferry_request **request) {
    *request = calloc(1, sizeof **request);
    return *request ? FERRY_OK : fail_system("cannot allocate a request");
}

static void request_add(ferry_request *request, struct task *task) {
    *(request->first ? &request->last->next_in_request : &request->first) = task;
    request->last = task;
}

static void let_go(struct task *task) {
    if (endpoint_is_inherited(task->endpoint))
        return;
    if (task->done_event)
        task->device->ops.event_release(task->device->context, task->done_event);
    ferry_device_release(task->device);
    task_release(task);
}

static ferry_result wait_until(struct task *task, int64_t deadline) {
    TRY(check_comm("wait", (ferry_comm *)task->endpoint));
    if (deadline)
        progress_wait(task->endpoint, task, deadline);
    ferry_result result = atomic_load(&task->result);
    if (result == FERRY_OK || result == FERRY_PENDING)
        return result;
    TRY(arena_failure(&task->endpoint->arena));
    return fail(result, "the communicator was destroyed before a message reached this recv");
}

static ferry_result join(struct task *task, void *stream) {
    if (!task->stream_ordered || task_has_finished(task) || endpoint_is_inherited(task->endpoint))
        return wait_until(task, ETERNITY);
    if (DEVICE_CALL(task->device, wait_event, stream, task->done_event) == FERRY_OK)
        return FERRY_OK;
    arena_fail_here(&task->endpoint->arena, FERRY_DEVICE_ERROR);
    progress_wait(task->endpoint, task, ETERNITY);
    return arena_failure(&task->endpoint->arena);
}

ferry_result call_make_task(const struct call *call, struct task *on_stack, size_t size,
                            struct task **task) {
    const ferry_options *options = call->options;
    *task = on_stack;
    if (!options->request && !options->device && !open_group)
        task_init_on_stack(call->endpoint, on_stack);
    else if (task_allocate(call->endpoint, size, task) != FERRY_OK)
        return arena_fail_here(&call->endpoint->arena, FERRY_SYSTEM_ERROR);
    /* Now, as nothing may fail once the other ranks can see the call. */
    if (options->request && request_create(options->request) != FERRY_OK) {
        task_release(*task);
        return arena_fail_here(&call->endpoint->arena, FERRY_SYSTEM_ERROR);
    }
    (*task)->device = options->device ? device_retain(options->device) : NULL;
    (*task)->stream = options->stream;
    (*task)->on_finish = options->on_finish;
    (*task)->on_finish_context = options->on_finish_context;
    if (options->timeout_ms)
        (*task)->timeout = from_milliseconds(options->timeout_ms);
    return FERRY_OK;
}

ferry_result call_end(const struct call *call, struct task *task, ferry_result issued) {
    ferry_request **own = call->options->request;
    if (issued == FERRY_OK && (own || open_group)) {
        request_add(own ? *own : open_group, task);
        return FERRY_OK;
    }
    if (own) {
        free(*own);
        *own = NULL;
    }
    ferry_result result = issued == FERRY_OK ? join(task, task->stream) : issued;
    let_go(task);
    return result;
}

/* Even after a failure, buffers are the caller's again only when every task has finished. */
ferry_result ferry_wait(ferry_request *request, int64_t timeout_ms) {
    if (!request)
        return fail(FERRY_INVALID_ARGUMENT, "ferry_wait: request is NULL");
    int64_t deadline = timeout_ms < 0    ? ETERNITY
                       : timeout_ms == 0 ? 0
                                         : clock_now() + from_milliseconds(timeout_ms);
    struct task *failed = NULL;
    for (struct task *task = request->first; task; task = task->next_in_request) {
        ferry_result result = wait_until(task, deadline);
        if (result == FERRY_PENDING)
            return result;
        if (result != FERRY_OK && !failed)
            failed = task;
    }
    return failed ? wait_until(failed, 0) : FERRY_OK;
}

static ferry_result join_all(ferry_request *request, void *const *stream) {
    for (struct task *task = request->first; task; task = task->next_in_request)
        if (join(task, stream ? *stream : task->stream) != FERRY_OK) {
            TRY(ferry_wait(request, FERRY_FOREVER));
            return arena_failure(&task->endpoint->arena);
        }
    return FERRY_OK;
}

ferry_result ferry_join(ferry_request *request, void *stream) {
    if (!request)
        return fail(FERRY_INVALID_ARGUMENT, "ferry_join: request is NULL");
    return join_all(request, &stream);
}

bool ferry_request_is_stream_ordered(const ferry_request *request) {
    if (!request || !request->first)
        return false;
    for (const struct task *task = request->first; task; task = task->next_in_request)
        if (!task->stream_ordered)
            return false;
    return true;
}

void ferry_request_free(ferry_request *request) {
    for (struct task *task = request ? request->first : NULL, *next; task; task = next) {
        next = task->next_in_request;
        let_go(task);
    }
    free(request);
}

ferry_result ferry_group_start(void) {
    if (open_group)
        return fail(FERRY_INVALID_ARGUMENT, "ferry_group_start: groups do not nest");
    return request_create(&open_group);
}

ferry_result ferry_group_end(ferry_request **request) {
    ferry_request *group = open_group;
    open_group = NULL;
    if (request)
        *request = group;
    if (!group)
        return fail(FERRY_INVALID_ARGUMENT, "ferry_group_end: this thread has no open group");
    if (request)
        return FERRY_OK;
    ferry_result result = join_all(group, NULL);
    ferry_request_free(group);
    return result;
}

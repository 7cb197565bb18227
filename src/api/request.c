#include "api/request.h"

#include "device/device.h"
#include "engine/progress.h"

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

/* ---- One call ---- */

void task_free(struct task *task) {
    if (endpoint_is_inherited(task->endpoint))
        return;
    if (task->done_event)
        task->device->ops.event_release(task->device->context, task->done_event);
    ferry_device_release(task->device);
    task_release(task);
}

static ferry_result wait_until(struct task *task, int64_t deadline) {
    if (endpoint_is_inherited(task->endpoint))
        return fail_inherited("wait");
    if (deadline)
        progress_wait(task->endpoint, task, deadline);
    ferry_result result = atomic_load(&task->result);
    if (result == FERRY_OK || result == FERRY_PENDING)
        return result;
    TRY(arena_failure(&task->endpoint->arena));
    return fail(result, "the communicator was destroyed before a message reached this recv");
}

ferry_result task_join(struct task *task, void *stream) {
    if (!task->stream_ordered || task_has_finished(task) || endpoint_is_inherited(task->endpoint))
        return wait_until(task, ETERNITY);
    if (DEVICE_CALL(task->device, wait_event, stream, task->done_event) == FERRY_OK)
        return FERRY_OK;
    arena_fail_here(&task->endpoint->arena, FERRY_DEVICE_ERROR);
    progress_wait(task->endpoint, task, ETERNITY);
    return arena_failure(&task->endpoint->arena);
}

/* ---- Lists of calls ---- */

ferry_result request_create(ferry_request **request) {
    *request = calloc(1, sizeof **request);
    return *request ? FERRY_OK : fail_system("cannot allocate a request");
}

void request_add(ferry_request *request, struct task *task) {
    *(request->first ? &request->last->next_in_request : &request->first) = task;
    request->last = task;
}

void request_move(ferry_request *to, ferry_request *from) {
    if (!from->first)
        return;
    request_add(to, from->first);
    to->last = from->last;
    from->first = NULL;
}

/* After a failure this still waits for every call, as only then are all buffers the caller's. */
ferry_result ferry_wait(ferry_request *request, int64_t timeout_ms) {
    if (!request)
        return fail(FERRY_INVALID_ARGUMENT, "ferry_wait: request is NULL");
    int64_t deadline = deadline_after(timeout_ms);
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

/* With a NULL `stream`, each call joins its own. */
static ferry_result join_all(ferry_request *request, void *const *stream) {
    for (struct task *task = request->first; task; task = task->next_in_request)
        if (task_join(task, stream ? *stream : task->stream) != FERRY_OK) {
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
        task_free(task);
    }
    free(request);
}

ferry_result request_finish(ferry_request *request) {
    ferry_result result = join_all(request, NULL);
    ferry_request_free(request);
    return result;
}

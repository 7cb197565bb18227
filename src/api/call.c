#include "api/call.h"

#include "api/group.h"
#include "base/sized.h"
#include "base/types.h"
#include "device/device.h"
#include "engine/aside.h"
#include "engine/refusal.h"

#include <stdlib.h>

#define OPTIONS_0_1_SIZE SIZE_THROUGH(ferry_options, on_finish_context)

ferry_result check_comm(const char *name, const ferry_comm *comm) {
    if (!comm)
        return fail(FERRY_INVALID_ARGUMENT, "ferry_%s: comm is NULL", name);
    return comm_is_inherited(comm) ? fail_inherited(name) : FERRY_OK;
}

void count_refusal(ferry_comm *comm, const char *reason) {
    if (comm_wait_until_ready(comm) == FERRY_OK)
        refusal_note(endpoint_of(comm), reason);
}

ferry_result count_if_refused(ferry_comm *comm, ferry_result result) {
    bool is_refusal = result == FERRY_INVALID_ARGUMENT || result == FERRY_UNSUPPORTED;
    if (!is_refusal || !comm || comm_is_inherited(comm))
        return result;
    /* Waiting for the communicator's creation may replace the thread's message. */
    struct saved_error refusal = {0};
    error_save(&refusal, result);
    count_refusal(comm, refusal.message);
    return error_restore(&refusal);
}

static ferry_result check_options(struct call *call, ferry_options *converted) {
    if (call->options->size != sizeof *converted) {
        TRY(sized_copy(converted, sizeof *converted, OPTIONS_0_1_SIZE, call->options, call->name,
                       "options"));
        call->options = converted;
    }
    const ferry_options *options = call->options;
    if (options->request)
        *options->request = NULL;
    if (options->timeout_ms < 0)
        return refuse(call, "%s is negative", "options->timeout_ms");
    if (options->request && group_is_open())
        return refuse(call, "%s must be NULL inside a group", "options->request");
    if (options->stream && !options->device)
        return refuse(call, "%s is given without options->device", "options->stream");
    return FERRY_OK;
}

static ferry_result check_not_capturing(const struct call *call) {
    ferry_device *device = call->options->device;
    bool capturing = false;
    if (device && device->ops.is_capturing &&
        DEVICE_CALL(device, is_capturing, call->options->stream, &capturing) != FERRY_OK)
        return arena_fail_here(&call->endpoint->arena, FERRY_DEVICE_ERROR);
    if (capturing)
        return fail(FERRY_UNSUPPORTED,
                    "ferry_%s: graph capture is not supported, as a replay would read stale data",
                    call->name);
    return FERRY_OK;
}

ferry_result call_begin(struct call *call, const char *name, ferry_comm *comm, ferry_dtype dtype,
                        const ferry_options *options, ferry_options *converted) {
    static const ferry_options defaults = {.size = sizeof defaults};
    *call = (struct call){name, .options = options ? options : &defaults};
    if (options)
        TRY(check_options(call, converted));
    TRY(check_comm(name, comm));
    if (!comm_is_ready(comm))
        TRY(comm_wait(comm, ETERNITY));
    call->endpoint = endpoint_of(comm);
    if ((unsigned)dtype >= DTYPE_COUNT)
        return refuse(call, "dtype is %d, which is no ferry_dtype", (int)dtype);
    call->element_bytes = dtype_size(dtype);
    if (arena_has_failed(&call->endpoint->arena))
        return note_about_failure(call->endpoint);
    return check_not_capturing(call);
}

ferry_result call_check_rank(const struct call *call, const char *argument, int rank) {
    int size = call->endpoint->arena.size;
    if (rank < 0 || rank >= size)
        return refuse(call, "%s is %d, but the ranks are 0 to %d", argument, rank, size - 1);
    return FERRY_OK;
}

ferry_result call_check_count(const struct call *call, const char *argument, size_t count,
                              uint64_t *bytes) {
    if (__builtin_mul_overflow(count, call->element_bytes, bytes) ||
        *bytes > call->endpoint->most_block_bytes)
        return refuse(call, "%s is %zu, which overflows the limit of %zu bytes a block", argument,
                      count, call->endpoint->most_block_bytes);
    return FERRY_OK;
}

ferry_result call_check_buffer(const struct call *call, const char *argument, const void *buffer,
                               size_t bytes) {
    if (!bytes)
        return FERRY_OK;
    if (!buffer)
        return refuse(call, "%s is NULL", argument);
    if ((uintptr_t)buffer & (call->element_bytes - 1))
        return refuse(call, "%s is misaligned for elements of %zu bytes", argument,
                      call->element_bytes);
    if (bytes > UINTPTR_MAX - (uintptr_t)buffer)
        return refuse(call, "%s overflows the address space with that count", argument);
    return FERRY_OK;
}

ferry_result call_make_task(const struct call *call, struct task *on_stack, size_t size,
                            struct task **task) {
    const ferry_options *options = call->options;
    *task = on_stack;
    if (!options->request && !options->device && !group_is_open())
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
    if (issued == FERRY_OK && (own || group_is_open())) {
        request_add(own ? *own : group_request(), task);
        return FERRY_OK;
    }
    if (own) {
        free(*own);
        *own = NULL;
    }
    ferry_result result = issued == FERRY_OK ? task_join(task, task->stream) : issued;
    task_free(task);
    return result;
}

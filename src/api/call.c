#include "api/call.h"
#include "base/types.h"
#include "device/device.h"
#include "engine/aside.h"

ferry_result check_comm(const char *name, const ferry_comm *comm) {
    if (!comm)
        return fail(FERRY_INVALID_ARGUMENT, "ferry_%s: comm is NULL", name);
    if (endpoint_is_inherited(endpoint_of(comm)))
        return fail(FERRY_INVALID_ARGUMENT,
                    "ferry_%s: comm belongs to the process that this one was forked from", name);
    return FERRY_OK;
}

ferry_result check_config(const char *name, const ferry_config *config) {
    if (config && config->size != sizeof *config)
        return fail(FERRY_INVALID_ARGUMENT, "ferry_%s: config->size must be sizeof(ferry_config)",
                    name);
    if (config && config->timeout_ms < 0)
        return fail(FERRY_INVALID_ARGUMENT, "ferry_%s: config->timeout_ms is negative", name);
    return FERRY_OK;
}

static ferry_result check_options(const struct call *call) {
    const ferry_options *options = call->options;
    if (options->size != sizeof *options)
        return refuse(call, "%s must be sizeof(ferry_options)", "options->size");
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
                        const ferry_options *options) {
    static const ferry_options defaults = {.size = sizeof defaults};
    *call = (struct call){name, endpoint_of(comm), options ? options : &defaults, 0};
    if (options)
        TRY(check_options(call));
    TRY(check_comm(name, comm));
    if ((unsigned)dtype >= DTYPE_COUNT)
        return refuse(call, "dtype is %d, which is no ferry_dtype", (int)dtype);
    call->element_bytes = dtype_size(dtype);
    if (arena_has_failed(&call->endpoint->arena))
        return aside_about_failure(call->endpoint);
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

#include "inspect/inspect.h"

#include "device/copy_check.h"
#include "device/idle.h"
#include "device/route.h"
#include "reduce/reduce.h"

#include <string.h>

static const struct card_kind *const kinds[DRIVER_COUNT] = {
    [DRIVER_CUDA] = &cuda_kind, [DRIVER_ZE] = &ze_kind};

const char *inspect_driver_name(enum driver driver) {
    return kinds[driver] ? kinds[driver]->name : "cpu";
}

bool inspect_find_driver(const char *name, enum driver *driver) {
    for (enum driver each = DRIVER_NONE; each < DRIVER_COUNT; each++)
        if (strcmp(name, inspect_driver_name(each)) == 0) {
            *driver = each;
            return true;
        }
    return false;
}

ferry_result inspect_list_cards(enum driver driver, struct cards *cards) {
    return kinds[driver]->list(cards);
}

const char *inspect_route_obstacle(const struct card *card, enum route route, enum route wanted) {
    return route_is_avoided(card, route, wanted) ? IMPORT_ADVICE : NULL;
}

ferry_result inspect_open_route(enum driver driver, int index, enum route route, int checks,
                                ferry_device **device) {
    TRY(route_try(kinds[driver], index, route, device));
    for (int done = 1; done < checks; done++)
        TRY(check_copies((struct copy_check){.device = *device, .allocator = *device}));
    return FERRY_OK;
}

void inspect_wait_before_exit(void) {
    idle_wait_before_exit();
}

ferry_result inspect_allocate(ferry_device *device, size_t bytes, void **memory) {
    return DEVICE_CALL(device, memory_allocate, bytes, memory);
}

void inspect_free(ferry_device *device, void *memory) {
    DEVICE_OP(device, memory_free, memory);
}

ferry_result inspect_pin(ferry_device *device, void *host, size_t bytes) {
    return DEVICE_CALL(device, pin, host, bytes);
}

void inspect_unpin(ferry_device *device, void *host) {
    device_unpin(device, host);
}

ferry_result inspect_stream_create(ferry_device *device, void **stream) {
    return DEVICE_CALL(device, queue_create, stream);
}

void inspect_stream_destroy(ferry_device *device, void *stream) {
    DEVICE_OP(device, queue_destroy, stream);
}

ferry_result inspect_copy(ferry_device *device, void *stream, void *to, const void *from,
                          size_t bytes, ferry_direction direction) {
    return DEVICE_CALL(device, copy, stream, to, from, bytes, direction);
}

ferry_result inspect_drain(ferry_device *device, void *stream, int64_t timeout) {
    return device_drain(device, stream, timeout);
}

void inspect_reference_sum(ferry_dtype dtype, int ranks, const void *const *inputs, size_t count,
                           void *output) {
    struct reduction sum = {dtype, FERRY_SUM, ranks, inputs, .output = output};
    reduce_range(ISA_SCALAR, &sum, 0, count * dtype_size(dtype));
}

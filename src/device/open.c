/* The public calls that make a device. */
#include "base/sized.h"
#include "device/order_check.h"
#include "device/route.h"

#include <string.h>

#define OPS_0_1_SIZE SIZE_THROUGH(ferry_device_ops, write_word)

static const struct card_kind *card_kind_named(const char *name) {
    return strcmp(name, cuda_kind.name) == 0 ? &cuda_kind
           : strcmp(name, ze_kind.name) == 0 ? &ze_kind
                                             : NULL;
}

static const char *missing_function(const ferry_device_ops *ops) {
    return !ops->queue_create        ? "queue_create"
           : !ops->queue_destroy     ? "queue_destroy"
           : !ops->copy              ? "copy"
           : !ops->event_record      ? "event_record"
           : !ops->event_query       ? "event_query"
           : !ops->event_release     ? "event_release"
           : ops->pin && !ops->unpin ? "unpin"
                                     : NULL;
}

ferry_result ferry_device_create(const ferry_device_ops *ops, void *context,
                                 ferry_device **device) {
    if (!ops || !device)
        return fail(FERRY_INVALID_ARGUMENT, "ferry_device_create: %s is NULL",
                    ops ? "device" : "ops");
    *device = NULL;
    ferry_device_ops table;
    TRY(sized_copy(&table, sizeof table, OPS_0_1_SIZE, ops, "device_create", "device_ops"));
    if (missing_function(&table))
        return fail(FERRY_INVALID_ARGUMENT, "ferry_device_create: ops->%s is NULL",
                    missing_function(&table));
    TRY(device_create(&table, context, device));
    check_stream_order(*device, *device, "the program's device");
    return FERRY_OK;
}

static ferry_result read_arguments(const char *function, const char *kind, ferry_device **device,
                                   struct route_request *request) {
    if (!device)
        return fail(FERRY_INVALID_ARGUMENT, "%s: device is NULL", function);
    *device = NULL;
    if (kind && !(request->kind = card_kind_named(kind)))
        return fail(FERRY_INVALID_ARGUMENT, "%s: kind is \"%.100s\"; it must be cuda or ze",
                    function, kind);
    struct settings settings;
    TRY(settings_read(&settings));
    request->wanted = settings.number[SETTING_ROUTE];
    return FERRY_OK;
}

ferry_result ferry_device_open(const char *kind, int index, ferry_device **device) {
    struct route_request request = {.index = index};
    TRY(read_arguments(__func__, kind, device, &request));
    if (!kind)
        return fail(FERRY_INVALID_ARGUMENT, "%s: kind is NULL", __func__);
    if (request.wanted == ROUTE_CALLER)
        return fail(FERRY_INVALID_ARGUMENT,
                    "%s is \"caller\", but this program has no copies of its own to offer",
                    setting_name(SETTING_ROUTE));
    return route_open(request, device);
}

ferry_result ferry_device_open_for(ferry_device *framework, const char *kind, const char *card,
                                   ferry_device **device) {
    struct route_request request = {.framework = framework, .identity = card};
    TRY(read_arguments(__func__, kind, device, &request));
    if (!framework || (kind && !card))
        return fail(FERRY_INVALID_ARGUMENT, "%s: %s is NULL", __func__,
                    framework ? "card" : "framework");
    if (!framework->ops.memory_allocate || !framework->ops.memory_free)
        return fail(FERRY_INVALID_ARGUMENT, "%s: framework lacks memory_allocate or memory_free",
                    __func__);
    return route_open(request, device);
}

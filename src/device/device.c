#include "device/device.h"

#include "base/numbers.h"
#include "base/thread.h"

#include <stdlib.h>

#define DRAIN_SPIN (2 * MILLISECOND)
enum { MAX_RECORDING_TRIES = 4 };

ferry_result device_create(const ferry_device_ops *ops, void *context, ferry_device **device) {
    ferry_device *made = calloc(1, sizeof *made);
    if (!made)
        return fail_system("cannot allocate a device");
    made->ops = *ops;
    made->context = made->kernel_context = context;
    atomic_init(&made->references, 1);
    pthread_mutex_init(&made->fallback.lock, NULL);
    ferry_result result = device_create_queues(made, made->queues);
    if (result == FERRY_OK)
        *device = made;
    else
        free(made);
    return result;
}

ferry_device *device_retain(ferry_device *device) {
    atomic_fetch_add(&device->references, 1);
    return device;
}

void ferry_device_release(ferry_device *device) {
    if (!device || atomic_fetch_sub(&device->references, 1) > 1 || device_is_stuck(device))
        return;
    ferry_device_release(atomic_load(&device->fallback.device));
    ferry_device_release(device->fallback.reference);
    device_destroy_queues(device, device->queues);
    if (device->kernels && device->kernels->close)
        device->kernels->close(device->kernel_context);
    if (device->ops.close)
        device->ops.close(device->context);
    free(device);
}

bool device_has_stream_order(const ferry_device *device) {
    return device->capabilities & CAPABILITY_STREAM_ORDER;
}

bool device_is_stuck(const ferry_device *device) {
    const ferry_device *bounce = atomic_load(&device->fallback.device);
    return atomic_load(&(device->inner ? device->inner : device)->is_stuck) ||
           (bounce && atomic_load(&bounce->inner->is_stuck));
}

void device_unpin(ferry_device *via, void *host) {
    if (via->ops.pin)
        DEVICE_OP(via, unpin, host);
}

ferry_result device_create_queues(ferry_device *device, void *queues[QUEUE_COUNT]) {
    TRY(DEVICE_CALL(device, queue_create, &queues[QUEUE_UP]));
    ferry_result result = DEVICE_CALL(device, queue_create, &queues[QUEUE_DOWN]);
    if (result != FERRY_OK)
        device->ops.queue_destroy(device->context, queues[QUEUE_UP]);
    return result;
}

void device_destroy_queues(ferry_device *device, void *queues[QUEUE_COUNT]) {
    for (int queue = 0; queue < QUEUE_COUNT; queue++)
        device->ops.queue_destroy(device->context, queues[queue]);
}

ferry_result device_record(ferry_device *device, void *stream, void **event) {
    for (int tries = 1; DEVICE_CALL(device, event_record, stream, event) != FERRY_OK; tries++) {
        *event = NULL;
        if (tries == MAX_RECORDING_TRIES)
            return FERRY_DEVICE_ERROR;
        sleep_for(MILLISECOND);
    }
    return FERRY_OK;
}

ferry_result device_drain(ferry_device *device, void *stream, int64_t timeout) {
    void *event;
    TRY(device_record(device, stream, &event));
    int64_t start = clock_now();
    bool done = false;
    ferry_result result;
    while ((result = DEVICE_CALL(device, event_query, event, &done)) == FERRY_OK && !done) {
        int64_t waited = clock_now() - start;
        if (waited > timeout) {
            result = fail(FERRY_TIMEOUT, "timed out after %g s waiting for the device",
                          (double)timeout / SECOND);
            break;
        }
        if (waited > DRAIN_SPIN)
            sleep_for(polling_nap(waited));
    }
    device->ops.event_release(device->context, event);
    return result;
}

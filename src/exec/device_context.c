#include "exec/device_context.h"

#include "base/shared_file.h"
#include "base/thread.h"
#include "device/idle.h"
#include "exec/verify.h"
#include "shm/tuning.h"

#include <sys/mman.h>

struct pinned_region {
    struct pinned_region *next;
    char *base;
    ferry_device *via;
};

/* ---- Attaching ---- */

static ferry_result find_or_add(struct exec_context *exec, ferry_device *device,
                                struct device_context **found) {
    for (*found = exec->devices; *found; *found = (*found)->next)
        if ((*found)->device == device)
            return FERRY_OK;
    cores_warn_if_alone(&arena_own_block(exec->arena)->cores);
    cpu_set_t near;
    if (tuning_cores_near(exec->arena, &device->home, exec->threads, &near))
        threads_set_affinity(&near);
    *found = calloc(1, sizeof **found);
    if (!*found)
        return fail_system("cannot allocate a device's state");
    (*found)->device = device_retain(device);
    (*found)->next = exec->devices;
    exec->devices = *found;
    return FERRY_OK;
}

static ferry_result pin(const struct arena *arena, struct device_context *context,
                        struct region region, struct pinned_region **pinned) {
    ferry_device *via;
    arena_populate(arena, region.base, region.bytes, &context->device->home);
    TRY(device_pin(context->device, region.base, region.bytes, &via));
    *pinned = malloc(sizeof **pinned);
    if (!*pinned) {
        device_unpin(via, region.base);
        return fail(FERRY_SYSTEM_ERROR, "cannot allocate a device's state: out of memory");
    }
    **pinned = (struct pinned_region){context->pinned, region.base, via};
    context->pinned = *pinned;
    return FERRY_OK;
}

/* The bounce route can copy to any memory, so a run takes it if one of its regions needs it. */
static ferry_result use_region(struct run *run, struct region region) {
    struct device_context *context = run->device.context;
    struct pinned_region *pinned = context->pinned;
    while (pinned && pinned->base != region.base)
        pinned = pinned->next;
    if (!pinned)
        TRY(pin(run->context->arena, context, region, &pinned));
    if (pinned->via != context->device)
        run->device.via = pinned->via;
    return FERRY_OK;
}

static ferry_result attach(struct run *run, struct region region) {
    const struct arena *arena = run->context->arena;
    run->device.via = run->op.device;
    TRY(find_or_add(run->context, run->op.device, &run->device.context));
    if (region.bytes)
        TRY(use_region(run, region));
    if (!arena->checksums)
        return FERRY_OK;
    char **read_back = &run->device.context->read_back;
    if (!*read_back)
        TRY(shared_memory_create("ferry-read-back", "room to read copies back",
                                 read_back_bytes(arena), (void **)read_back));
    run->device.read_back = *read_back;
    return use_region(run, (struct region){*read_back, read_back_bytes(arena)});
}

ferry_result device_context_attach(struct run *run, struct region region) {
    pthread_mutex_lock(&run->context->devices_lock);
    ferry_result result = attach(run, region);
    pthread_mutex_unlock(&run->context->devices_lock);
    return result;
}

ferry_result device_context_create_queues(struct run *run) {
    struct device_context *context = run->device.context;
    pthread_mutex_lock(&run->context->devices_lock);
    ferry_result result =
        context->has_queues ? FERRY_OK : device_create_queues(context->device, context->queues);
    context->has_queues = result == FERRY_OK;
    pthread_mutex_unlock(&run->context->devices_lock);
    return result;
}

/* ---- Checking ---- */

static ferry_result check_queue(ferry_device *device, void *queue) {
    void *event;
    bool done;
    TRY(DEVICE_CALL(device, event_record, queue, &event));
    ferry_result result = DEVICE_CALL(device, event_query, event, &done);
    device->ops.event_release(device->context, event);
    return result;
}

void device_contexts_check(struct exec_context *exec) {
    if (pthread_mutex_trylock(&exec->devices_lock) != 0)
        return;
    for (struct device_context *each = exec->devices; each; each = each->next)
        if (each->has_queues && check_queue(each->device, each->queues[QUEUE_DOWN]) != FERRY_OK) {
            arena_fail_here(exec->arena, FERRY_DEVICE_ERROR);
            atomic_store(&exec->device_is_broken, true);
        }
    pthread_mutex_unlock(&exec->devices_lock);
}

/* ---- Closing ---- */

static bool wait_for_proxy(struct exec_context *exec) {
    for (int64_t start = clock_now(); atomic_load(&exec->proxy_jobs);) {
        int64_t waited = clock_now() - start;
        if (waited > DEVICE_GRACE)
            return false;
        sleep_for(polling_nap(waited));
    }
    return true;
}

/* A device that reports an error has stopped. One that merely does not finish may still write. */
static bool has_stopped(const struct device_context *context) {
    for (int queue = 0; context->has_queues && queue < QUEUE_COUNT; queue++)
        if (device_drain(context->device, context->queues[queue], DEVICE_GRACE) == FERRY_TIMEOUT)
            return false;
    return !device_is_stuck(context->device);
}

static void detach(const struct arena *arena, struct device_context *context) {
    if (context->has_queues)
        device_destroy_queues(context->device, context->queues);
    for (struct pinned_region *pinned; (pinned = context->pinned); free(pinned)) {
        context->pinned = pinned->next;
        device_unpin(pinned->via, pinned->base);
    }
    if (context->read_back)
        munmap(context->read_back, read_back_bytes(arena));
    ferry_device_release(context->device);
    free(context);
}

bool device_contexts_close(struct exec_context *exec) {
    pthread_mutex_lock(&exec->devices_lock);
    bool done = wait_for_proxy(exec);
    for (const struct device_context *each = exec->devices; each; each = each->next)
        done = done && has_stopped(each);
    for (struct device_context *first; done && (first = exec->devices);) {
        exec->devices = first->next;
        detach(exec->arena, first);
    }
    pthread_mutex_unlock(&exec->devices_lock);
    /* A framework keeps its devices open, so Ferry may get no later chance to pause. */
    idle_pause();
    return done;
}

#include "exec/device_context.h"

#include "base/shared_file.h"
#include "base/thread.h"
#include "device/idle.h"
#include "device/kernel_trials.h"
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
    run->device.submitter = pthread_self();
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

/* The copy is only queued, as a queue may stand behind work that waits for a peer. */
static ferry_result create_kernel_state(struct device_context *context,
                                        struct kernel_state *first) {
    ferry_device *device = context->device;
    void *state, *queue = device->queues[QUEUE_DOWN];
    TRY(DEVICE_CALL(device, memory_allocate, sizeof *first, &state));
    /* Another device's copy of the same first state may still be on its way. */
    if (!first->owner)
        first->owner = kernel_mix((uint64_t)clock_now());
    ferry_result result =
        DEVICE_CALL(device, copy, queue, state, first, sizeof *first, FERRY_TO_DEVICE);
    if (result == FERRY_OK)
        result = device_record(device, queue, &context->state_is_ready);
    if (result != FERRY_OK) {
        if (device_drain(device, queue, DEVICE_GRACE) != FERRY_TIMEOUT)
            DEVICE_OP(device, memory_free, state);
        return result;
    }
    context->kernel_state = state;
    context->kernel_owner = first->owner;
    context->first_state = first;
    return FERRY_OK;
}

/* The proof has prepared all that they need. */
static ferry_result attach_proved_kernels(struct run *run, int channel) {
    struct exec_context *exec = run->context;
    const struct proved_kernels *proved = exec->kernels.proved;
    TRY(device_context_attach(run, (struct region){0}));
    struct device_context *context = run->device.context;
    context->kernel_state = proved->state;
    context->kernel_owner = proved->owner;
    context->first_state = &kernel_own_report(exec->arena, KERNEL_EAGER)->first_state;
    context->has_launched = true;
    atomic_fetch_or(&exec->kernels.channels, 1U << channel);
    run->device.channel_address = (uintptr_t)kernel_region(exec->arena, channel).base;
    return channel == KERNEL_EAGER ? FERRY_OK : device_context_create_queues(run);
}

ferry_result device_context_attach_kernels(struct run *run, int channel) {
    if (run->op.device->needs_proof)
        return attach_proved_kernels(run, channel);
    struct exec_context *exec = run->context;
    struct region region = kernel_region(exec->arena, channel);
    TRY(device_context_attach(run, region));
    struct device_context *context = run->device.context;
    uint64_t *address = &context->channel_addresses[channel];
    if (run->device.via != context->device)
        return fail(FERRY_DEVICE_ERROR, "the device cannot pin the memory that kernels need");
    if (!*address) {
        TRY(device_context_create_queues(run));
        if (!context->kernel_state)
            TRY(create_kernel_state(context,
                                    &kernel_own_report(exec->arena, channel)->first_state));
        TRY(KERNEL_CALL(context->device, address_of, region.base, address));
        atomic_fetch_or(&exec->kernels.channels, 1U << channel);
    }
    run->device.channel_address = *address;
    return FERRY_OK;
}

ferry_result device_context_precede_replays(const struct run *run, enum queue queue) {
    const struct kernel_context *kernels = &run->context->kernels;
    if (run->op.joins_stream || kernels->captured_on != run->device.context ||
        !kernels->chains[KERNEL_REPLAYS])
        return FERRY_OK;
    return KERNEL_CALL(run->op.device, chain_extend, run->device.context->queues[queue],
                       kernels->chains[KERNEL_REPLAYS]);
}

/* ---- Checking ---- */

/* One event is asked again until it is done, or events would fill a queue that stands at a gate. */
static ferry_result check_queue(struct device_context *context) {
    ferry_device *device = context->device;
    bool done = false;
    if (!context->check_event)
        TRY(DEVICE_CALL(device, event_record, context->queues[QUEUE_DOWN], &context->check_event));
    TRY(DEVICE_CALL(device, event_query, context->check_event, &done));
    if (done) {
        DEVICE_OP(device, event_release, context->check_event);
        context->check_event = NULL;
    }
    return FERRY_OK;
}

void device_contexts_check(struct exec_context *exec) {
    if (pthread_mutex_trylock(&exec->devices_lock) != 0)
        return;
    for (struct device_context *each = exec->devices; each; each = each->next)
        if (each->has_queues && check_queue(each) != FERRY_OK) {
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
    if (context->device->needs_proof && context->kernel_state &&
        !kernels_have_ended(context->device,
                            kernels_drain(context->device, context->kernel_state, DEVICE_GRACE)))
        return false;
    if (context->state_is_ready &&
        device_drain(context->device, context->device->queues[QUEUE_DOWN], DEVICE_GRACE) ==
            FERRY_TIMEOUT)
        return false;
    return !device_is_stuck(context->device);
}

/* An eager kernel may stand in the caller's own stream, which Ferry cannot drain. */
static bool eager_kernels_have_ended(struct exec_context *exec) {
    uint64_t latest = atomic_load(&exec->kernels.latest_launched);
    return !latest || atomic_load(&exec->device_is_broken) ||
           kernel_load(&kernel_own_report(exec->arena, KERNEL_EAGER)->ended.word) == latest;
}

/* Freed memory may stay as it is, so the state is disowned first. A later replay then traps,
 * or on Arc poisons its outputs. */
static bool retire_graphs(struct kernel_context *kernels) {
    const struct device_context *context = kernels->captured_on;
    if (!context)
        return true;
    ferry_device *device = context->device;
    void *queue = context->queues[QUEUE_DOWN];
    context->first_state->owner = 0;
    ferry_result result =
        DEVICE_CALL(device, copy, queue, context->kernel_state, context->first_state,
                    sizeof context->first_state->owner, FERRY_TO_DEVICE);
    if (result == FERRY_OK)
        result = device_drain(device, queue, DEVICE_GRACE);
    if (device->needs_proof && !kernels_have_ended(device, result))
        return false;
    for (int channel = 0; channel < KERNEL_CHANNELS; channel++)
        if (kernels->chains[channel])
            device->kernels->chain_destroy(device->kernel_context, kernels->chains[channel]);
    kernels->captured_on = NULL;
    return true;
}

static void detach(const struct arena *arena, struct device_context *context) {
    if (context->check_event)
        DEVICE_OP(context->device, event_release, context->check_event);
    if (context->has_queues)
        device_destroy_queues(context->device, context->queues);
    if (context->state_is_ready)
        DEVICE_OP(context->device, event_release, context->state_is_ready);
    /* A caller's stream may still wait on a word in the arena, which freeing waits for on CUDA. */
    if (context->kernel_state && !context->device->needs_proof)
        DEVICE_OP(context->device, memory_free, context->kernel_state);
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
    bool done = wait_for_proxy(exec) && eager_kernels_have_ended(exec);
    for (const struct device_context *each = exec->devices; each; each = each->next)
        done = done && has_stopped(each);
    done = done && retire_graphs(&exec->kernels);
    for (struct device_context *first; done && (first = exec->devices);) {
        exec->devices = first->next;
        detach(exec->arena, first);
    }
    pthread_mutex_unlock(&exec->devices_lock);
    /* A framework keeps its devices open, so Ferry may get no later chance to pause. */
    idle_pause();
    return done;
}

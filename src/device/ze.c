/* The driver device for Level Zero. A queue is an immediate command list on the card's copy engine.
 * It gets only copies and barriers, so it waits for nothing but that engine. Only one thread at a
 * time may use a queue. */
#include "base/numbers.h"
#include "device/device.h"
#include "device/ze_events.h"
#include "device/ze_kernels.h"

#include <stdlib.h>
#include <sys/mman.h>

enum { MAX_QUEUE_GROUPS = 16 };

struct state {
    struct ze_open_card open;
    bool owns_context;
    ze_driver unwrapped_driver; /* extensions bypass the loader, which may wrap handles */
    struct ze_extensions extensions;
    ze_result (*is_recording)(ze_command_list); /* of drivers that lack the standard call */
    uint32_t ordinal, engine_count;
    atomic_uint queues_made;
    struct ze_events events;
};

static const char *queue_create(void *context, void **queue) {
    struct state *state = context;
    struct ze_command_queue_desc desc = {.stype = L0_STRUCTURE_TYPE_COMMAND_QUEUE_DESC,
                                         .ordinal = state->ordinal,
                                         .index = atomic_fetch_add(&state->queues_made, 1) %
                                                  state->engine_count,
                                         .flags = L0_COMMAND_QUEUE_FLAG_IN_ORDER,
                                         .mode = L0_COMMAND_QUEUE_MODE_ASYNCHRONOUS};
    return ZE_CALL(zeCommandListCreateImmediate, state->open.context, state->open.card.device,
                   &desc, (ze_command_list *)queue);
}

/* A list must be idle to be destroyed, so one that never becomes idle is leaked. */
static void queue_destroy(void *context, void *queue) {
    (void)context;
    if (ze.zeCommandListHostSynchronize(queue, DEVICE_GRACE) != L0_RESULT_NOT_READY)
        ze.zeCommandListDestroy(queue);
}

static const char *copy(void *context, void *queue, void *to, const void *from, size_t bytes,
                        ferry_direction direction) {
    (void)context, (void)direction;
    return ZE_CALL(zeCommandListAppendMemoryCopy, queue, to, from, bytes, NULL, 0, NULL);
}

static void event_release(void *context, void *event) {
    if (event)
        ze_events_give_back(&((struct state *)context)->events, event);
}

static const char *event_record(void *context, void *stream, void **recorded) {
    struct state *state = context;
    struct pooled_event *event = NULL;
    const char *reason = stream ? ze_events_take(&state->events, &state->open, &event) : NULL;
    if (event) {
        reason = ZE_CALL(zeCommandListAppendBarrier, stream, event->handle, 0, NULL);
        event->in_flight = !reason;
    }
    if (reason)
        event_release(state, event);
    else
        *recorded = event;
    return reason;
}

/* The NULL stream has no work, and its event is NULL. */
static const char *event_query(void *context, void *event, bool *done) {
    (void)context;
    *done = true;
    return event ? ze_event_query(event, done) : NULL;
}

static const char *pin(void *context, void *host, size_t bytes) {
    struct state *state = context;
    const struct ze_extensions *zex = &state->extensions;
    if (!zex->zexDriverImportExternalPointer || !zex->zexDriverReleaseImportedPointer)
        return "the driver lacks zexDriverImportExternalPointer";
    const char *reason =
        ze_reason("zexDriverImportExternalPointer",
                  zex->zexDriverImportExternalPointer(state->unwrapped_driver, host, bytes));
    /* The kernel does not pin imported pages, and stalls the card to bring them back from swap, so
     * lock them. RLIMIT_MEMLOCK may forbid that, which is not an error. Unmapping unlocks them. */
    if (!reason)
        mlock(host, bytes);
    return reason;
}

static void unpin(void *context, void *host) {
    struct state *state = context;
    state->extensions.zexDriverReleaseImportedPointer(state->unwrapped_driver, host);
}

/* A list that is not immediate is a graph of the oldest kind. Before the driver's own recording
 * was in the standard, it had another name and another code for yes. */
static const char *is_capturing(void *context, void *stream, bool *capturing) {
    enum { EARLY_QUERY_TRUE = 0x7fff0000 };
    const struct state *state = context;
    uint8_t is_immediate = true;
    if (stream && ze.zeCommandListIsImmediate)
        ze.zeCommandListIsImmediate(stream, &is_immediate);
    *capturing = !is_immediate;
    if (!stream || *capturing)
        return NULL;
    ze_result answer = ze.zeCommandListIsGraphCaptureEnabledExt
                           ? ze.zeCommandListIsGraphCaptureEnabledExt(stream)
                           : L0_RESULT_ERROR_UNSUPPORTED_FEATURE;
    if (answer != L0_RESULT_QUERY_TRUE && answer != L0_RESULT_QUERY_FALSE && state->is_recording &&
        !ZE_CALL(zelLoaderTranslateHandle, L0_HANDLE_COMMAND_LIST, stream, &stream))
        answer = state->is_recording(stream);
    *capturing = answer == L0_RESULT_QUERY_TRUE || answer == EARLY_QUERY_TRUE;
    return NULL;
}

static const char *memory_allocate(void *context, size_t bytes, void **memory) {
    const struct ze_open_card *open = context;
    struct ze_device_mem_alloc_desc desc = {.stype = L0_STRUCTURE_TYPE_DEVICE_MEM_ALLOC_DESC};
    return ZE_CALL(zeMemAllocDevice, open->context, &desc, bytes, 0, open->card.device, memory);
}

static const char *host_allocate(void *context, size_t bytes, void **memory) {
    const struct ze_open_card *open = context;
    struct ze_host_mem_alloc_desc desc = {.stype = L0_STRUCTURE_TYPE_HOST_MEM_ALLOC_DESC};
    return ZE_CALL(zeMemAllocHost, open->context, &desc, bytes, 0, memory);
}

static void memory_free(void *context, void *memory) {
    if (memory)
        ze.zeMemFree(((const struct ze_open_card *)context)->context, memory);
}

static const char *check_health(void *context) {
    return ze_card_health(context);
}

static void close_card(void *context) {
    struct state *state = context;
    if (ze_events_destroy(&state->events) && state->owns_context)
        ze.zeContextDestroy(state->open.context);
    free(state);
}

static const ferry_device_ops ze_ops = {
    .size = sizeof ze_ops,
    .queue_create = queue_create,
    .queue_destroy = queue_destroy,
    .copy = copy,
    .event_record = event_record,
    .event_query = event_query,
    .event_release = event_release,
    .pin = pin,
    .unpin = unpin,
    .is_capturing = is_capturing,
    .memory_allocate = memory_allocate,
    .memory_free = memory_free,
    .close = close_card,
};

/* Prefers an engine that only copies, so that copies do not queue behind the program's kernels. */
static const char *choose_engine(struct state *state) {
    struct ze_command_queue_group_properties groups[MAX_QUEUE_GROUPS];
    for (int i = 0; i < MAX_QUEUE_GROUPS; i++)
        groups[i] = (struct ze_command_queue_group_properties){
            .stype = L0_STRUCTURE_TYPE_COMMAND_QUEUE_GROUP_PROPERTIES};
    uint32_t count = MAX_QUEUE_GROUPS;
    const char *reason =
        ZE_CALL(zeDeviceGetCommandQueueGroupProperties, state->open.card.device, &count, groups);
    for (uint32_t i = 0; !reason && i < MIN(count, MAX_QUEUE_GROUPS); i++)
        if (groups[i].flags & L0_COMMAND_QUEUE_GROUP_PROPERTY_FLAG_COMPUTE)
            state->open.compute_ordinals |= 1U << i;
    for (uint32_t i = 0; !reason && i < MIN(count, MAX_QUEUE_GROUPS); i++) {
        if (!(groups[i].flags & L0_COMMAND_QUEUE_GROUP_PROPERTY_FLAG_COPY) || !groups[i].numQueues)
            continue;
        state->ordinal = i;
        state->engine_count = groups[i].numQueues;
        if (!(groups[i].flags & L0_COMMAND_QUEUE_GROUP_PROPERTY_FLAG_COMPUTE))
            break;
    }
    return reason ? reason : state->engine_count ? NULL : "it has no engine that copies";
}

static void find_extensions(struct state *state) {
    ze_driver driver = state->open.card.driver;
    if (ZE_CALL(zelLoaderTranslateHandle, L0_HANDLE_DRIVER, driver,
                (void **)&state->unwrapped_driver))
        return;
#define FIND(name)                                                                                 \
    if (ZE_CALL(zeDriverGetExtensionFunctionAddress, driver, #name,                                \
                (void **)&state->extensions.name))                                                 \
    state->extensions.name = NULL
    FIND(zexDriverImportExternalPointer);
    FIND(zexDriverReleaseImportedPointer);
#undef FIND
    if (ZE_CALL(zeDriverGetExtensionFunctionAddress, driver,
                "zeCommandListIsGraphCaptureEnabledExp", (void **)&state->is_recording))
        state->is_recording = NULL;
}

/* Prefers the default context, in which SYCL's second adapter allocates. Intel's driver takes any
 * context's memory in any list, so a context of just this card also works. That is needed under a
 * loader that wraps handles, which fails to wrap the default context and would crash on it. */
static const char *choose_context(struct state *state) {
    struct ze_open_card *open = &state->open;
    if (ze.zeDriverGetDefaultContext && state->unwrapped_driver == open->card.driver)
        open->context = ze.zeDriverGetDefaultContext(open->card.driver);
    if (open->context)
        return NULL;
    struct ze_context_desc desc = {.stype = L0_STRUCTURE_TYPE_CONTEXT_DESC};
    const char *reason =
        ZE_CALL(zeContextCreateEx, open->card.driver, &desc, 1, &open->card.device, &open->context);
    state->owns_context = !reason;
    return reason;
}

static ferry_result open_driver_device(int index, ferry_device **device) {
    const struct ze_card *cards;
    int count;
    TRY(ze_cards(&cards, &count));
    struct state *state = calloc(1, sizeof *state);
    if (!state)
        return fail_system("cannot allocate a device");
    state->open.card = cards[index];
    pthread_mutex_init(&state->events.lock, NULL);
    find_extensions(state);
    const char *reason = choose_engine(state);
    if (!reason)
        reason = choose_context(state);
    ferry_result result = reason ? fail(FERRY_DEVICE_ERROR, "cannot open the card: %s", reason)
                                 : device_create(&ze_ops, state, device);
    if (result != FERRY_OK)
        close_card(state);
    return result;
}

const struct card_kind ze_kind = {
    .name = "ze",
    .list = ze_list,
    .open_driver_device = open_driver_device,
    .host_allocate = host_allocate,
    .host_free = memory_free,
    .check_health = check_health,
    .add_kernels = ze_add_kernels,
    .needs_staging = true,
    .needs_idle_pause = true,
};

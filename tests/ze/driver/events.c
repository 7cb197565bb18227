#include "events.h"

#include "cards.h"
#include "faults.h"
#include "peers.h"

/* Intel's header for this extension is C++. */
enum { COUNTER_BASED_EVENT_DESC = 0x0003001c };

struct event_pool {
    struct object object;
    uint32_t capacity;
    bool host_visible, counter_based;
};

static ze_result_t create_pool(ze_context_handle_t context_handle,
                               const ze_event_pool_desc_t *wanted, uint32_t card_count,
                               ze_device_handle_t *cards, ze_event_pool_handle_t *handle) {
    LOCK_UNTIL_RETURN();
    struct context *context = object_from(context_handle, CONTEXT);
    REQUIRE_STYPE(wanted, EVENT_POOL_DESC);
    if (wanted->flags & ZE_EVENT_POOL_FLAG_IPC)
        refuse_ipc();
    uint32_t members = card_count ? 0 : context->members;
    for (uint32_t i = 0; i < card_count; i++)
        members |= card_bit(card_in(context, cards[i]));
    if (members & (members - 1))
        require_peers_allowed("an event pool spans several cards");
    TRY(take_resources(ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY));
    struct event_pool *pool = object_create(EVENT_POOL, sizeof *pool, &context->object);
    pool->capacity = wanted->count;
    pool->host_visible = wanted->flags & ZE_EVENT_POOL_FLAG_HOST_VISIBLE;
    pool->counter_based =
        chained(wanted->pNext, ZE_STRUCTURE_TYPE_COUNTER_BASED_EVENT_POOL_EXP_DESC);
    *handle = (ze_event_pool_handle_t)pool;
    return ZE_RESULT_SUCCESS;
}

static ze_result_t destroy_pool(ze_event_pool_handle_t handle) {
    LOCK_UNTIL_RETURN();
    object_destroy(object_from(handle, EVENT_POOL));
    return card_status();
}

static ze_result_t create(ze_event_pool_handle_t pool_handle, const ze_event_desc_t *wanted,
                          ze_event_handle_t *handle) {
    LOCK_UNTIL_RETURN();
    struct event_pool *pool = object_from(pool_handle, EVENT_POOL);
    REQUIRE_STYPE(wanted, EVENT_DESC);
    if (wanted->index >= pool->capacity)
        return ZE_RESULT_ERROR_INVALID_ARGUMENT;
    for (const struct object *other = objects_of(EVENT); other; other = other->next)
        REQUIRE(other->owner != &pool->object ||
                    ((const struct event *)other)->index != wanted->index,
                "two events share index %u of a pool", wanted->index);
    TRY(take_resources(ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY));
    struct event *event = object_create(EVENT, sizeof *event, &pool->object);
    event->index = wanted->index;
    event->host_visible = pool->host_visible;
    event->counter_based = pool->counter_based;
    *handle = (ze_event_handle_t)event;
    return ZE_RESULT_SUCCESS;
}

ze_result_t create_counter_event(ze_context_handle_t context_handle, ze_device_handle_t card,
                                 const ze_base_desc_t *wanted, ze_event_handle_t *handle) {
    LOCK_UNTIL_RETURN();
    struct context *context = object_from(context_handle, CONTEXT);
    card_in(context, card);
    REQUIRE(!wanted || (int)wanted->stype == COUNTER_BASED_EVENT_DESC,
            "wrong stype for a counter-based event");
    TRY(take_resources(ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY));
    struct event *event = object_create(EVENT, sizeof *event, &context->object);
    event->host_visible = event->counter_based = true;
    *handle = (ze_event_handle_t)event;
    return ZE_RESULT_SUCCESS;
}

static ze_result_t destroy(ze_event_handle_t handle) {
    LOCK_UNTIL_RETURN();
    struct event *event = object_from(handle, EVENT);
    REQUIRE(!queued_uses_of(event), "event destroyed while queued work uses it");
    object_destroy(&event->object);
    return card_status();
}

bool is_complete(const void *subject) {
    const struct event *event = subject;
    return event->counter_based ? has_passed(event->ticket) : event->signalled;
}

void require_reusable(const struct event *event) {
    unsigned uses = queued_uses_of(event);
    if (event->counter_based || (uses & TO_BE_RESET))
        return;
    REQUIRE(!(uses & TO_BE_SIGNALLED), "event reused while it is in flight");
    /* A signalled event would read as complete before the new command had run. */
    REQUIRE(!event->signalled, "event reused without a reset");
}

static ze_result_t synchronize(ze_event_handle_t handle, uint64_t nanoseconds) {
    LOCK_UNTIL_RETURN();
    const struct event *event = object_from(handle, EVENT);
    if (event->captured.graph)
        return ZE_RESULT_ERROR_GRAPH_CAPTURE_UNSUPPORTED;
    REQUIRE(event->host_visible, "the host reads an event whose pool is not host-visible");
    return wait_until(is_complete, event, nanoseconds);
}

static ze_result_t query(ze_event_handle_t handle) {
    return synchronize(handle, 0);
}

static ze_result_t set_from_host(ze_event_handle_t handle, bool signalled) {
    LOCK_UNTIL_RETURN();
    struct event *event = object_from(handle, EVENT);
    if (event->counter_based)
        return ZE_RESULT_ERROR_UNSUPPORTED_FEATURE;
    TRY(card_status());
    REQUIRE(signalled || !queued_uses_of(event), "event reset while it is in flight");
    event->signalled = signalled;
    announce_change();
    return ZE_RESULT_SUCCESS;
}

static ze_result_t signal_from_host(ze_event_handle_t handle) {
    return set_from_host(handle, true);
}

static ze_result_t reset_from_host(ze_event_handle_t handle) {
    return set_from_host(handle, false);
}

ze_result_t zeGetEventPoolProcAddrTable(ze_api_version_t version, ze_event_pool_dditable_t *table) {
    table->pfnCreate = create_pool;
    table->pfnDestroy = destroy_pool;
    REFUSE_IPC(table->pfnGetIpcHandle);
    REFUSE_IPC(table->pfnOpenIpcHandle);
    REFUSE_IPC(table->pfnCloseIpcHandle);
    REFUSE_IPC(table->pfnPutIpcHandle);
    return ZE_RESULT_SUCCESS;
}

ze_result_t zeGetEventProcAddrTable(ze_api_version_t version, ze_event_dditable_t *table) {
    table->pfnCreate = create;
    table->pfnDestroy = destroy;
    table->pfnHostSynchronize = synchronize;
    table->pfnQueryStatus = query;
    table->pfnHostSignal = signal_from_host;
    table->pfnHostReset = reset_from_host;
    REFUSE_IPC(table->pfnCounterBasedGetIpcHandle);
    REFUSE_IPC(table->pfnCounterBasedOpenIpcHandle);
    REFUSE_IPC(table->pfnCounterBasedCloseIpcHandle);
    return ZE_RESULT_SUCCESS;
}

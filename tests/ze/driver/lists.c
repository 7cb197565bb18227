/* Immediate command lists. */
#include "cards.h"
#include "events.h"
#include "faults.h"

#include <stdatomic.h>
#include <string.h>

struct list {
    struct object object;
    struct card *card;
    uint32_t ordinal;
    bool in_order, synchronous, offloads_copies, has_dependencies;
    struct ticket last;
    atomic_bool occupied;
};

/* The events that every append takes. */
struct append_events {
    ze_event_handle_t signal;
    uint32_t wait_count;
    ze_event_handle_t *waits;
};

static ze_result_t create(ze_context_handle_t context_handle, ze_device_handle_t card_handle,
                          const ze_command_queue_desc_t *wanted, ze_command_list_handle_t *handle) {
    LOCK_UNTIL_RETURN();
    struct context *context = object_from(context_handle, CONTEXT);
    struct card *card = card_in(context, card_handle);
    REQUIRE_STYPE(wanted, COMMAND_QUEUE_DESC);
    if (wanted->ordinal > (has_fired(NO_COPY_ENGINE) ? COMPUTE_ORDINAL : COPY_ORDINAL) ||
        wanted->index > 0)
        return ZE_RESULT_ERROR_INVALID_ARGUMENT;
    TRY(take_resources(ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY));
    struct list *list = object_create(LIST, sizeof *list, &context->object);
    list->card = card;
    list->ordinal = wanted->ordinal;
    list->in_order = wanted->flags & ZE_COMMAND_QUEUE_FLAG_IN_ORDER;
    list->synchronous = wanted->mode == ZE_COMMAND_QUEUE_MODE_SYNCHRONOUS;
    list->offloads_copies =
        (wanted->flags & ZE_COMMAND_QUEUE_FLAG_COPY_OFFLOAD_HINT) && !is_armed(NO_COPY_ENGINE);
    *handle = (ze_command_list_handle_t)list;
    return ZE_RESULT_SUCCESS;
}

static bool has_drained(const void *list) {
    return has_passed(((const struct list *)list)->last);
}

static ze_result_t destroy(ze_command_list_handle_t handle) {
    LOCK_UNTIL_RETURN();
    struct list *list = object_from(handle, LIST);
    REQUIRE(!list->occupied, "two threads are inside one command list");
    REQUIRE(has_drained(list) || card_was_reset(), "command list destroyed with work queued");
    object_destroy(&list->object);
    return card_status();
}

static ze_result_t synchronize(ze_command_list_handle_t handle, uint64_t nanoseconds) {
    LOCK_UNTIL_RETURN();
    return wait_until(has_drained, object_from(handle, LIST), nanoseconds);
}

static bool waits_are_over(const void *subject) {
    const struct append_events *append_events = subject;
    for (uint32_t i = 0; i < append_events->wait_count; i++)
        if (!is_complete(object_from(append_events->waits[i], EVENT)))
            return false;
    return true;
}

static bool goes_to_cpu(const struct list *list, const struct copy *copy,
                        const struct append_events *append_events) {
    if (!is_small_enough_for_cpu(copy))
        return false;
    return has_unregistered_end(copy) ||
           (waits_are_over(append_events) && (list->in_order || !list->has_dependencies));
}

/* Imitates the real driver's small copies: the caller waits with no time limit, and then copies on
 * the CPU. On a list that is not in order, the copy overtakes those before it. */
static ze_result_t copy_on_cpu(struct list *list, const struct copy *copy,
                               const struct append_events *append_events, struct event *signal) {
    TRY(wait_until(waits_are_over, append_events, UINT64_MAX));
    if (list->in_order || list->has_dependencies)
        TRY(wait_until(has_drained, list, UINT64_MAX));
    list->has_dependencies = false;
    perform_copy(copy, NULL);
    if (signal) {
        signal->signalled = true;
        signal->ticket = list->last;
        announce_change();
    }
    return ZE_RESULT_SUCCESS;
}

/* SYCL's second adapter asks for offload, so its copies share the copy engine with all others. */
static struct ring *ring_for(const struct list *list, const struct copy *copy) {
    return &list->card->rings[list->offloads_copies && copy->from ? COPY_ORDINAL : list->ordinal];
}

static ze_result_t append_alone(struct list *list, struct command command,
                                struct append_events append_events) {
    LOCK_UNTIL_RETURN();
    object_from(list, LIST);
    TRY(take_resources(ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY));
    command.copy.card = list->card;
    check_copy(&command.copy);
    if (command.event_to_reset)
        object_from(command.event_to_reset, EVENT);
    struct event *signal = append_events.signal ? object_from(append_events.signal, EVENT) : NULL;
    if (signal && signal->counter_based && !list->in_order)
        return ZE_RESULT_ERROR_INVALID_ARGUMENT;
    if (signal)
        require_reusable(signal);
    if (goes_to_cpu(list, &command.copy, &append_events))
        return copy_on_cpu(list, &command.copy, &append_events, signal);

    struct ring *ring = ring_for(list, &command.copy);
    if (list->last.ring != ring && !has_passed(list->last))
        submit(ring, (struct command){.awaited_ticket = list->last});
    for (uint32_t i = 0; i < append_events.wait_count; i++) {
        struct event *event = object_from(append_events.waits[i], EVENT);
        submit(ring, event->counter_based ? (struct command){.awaited_ticket = event->ticket}
                                          : (struct command){.awaited_event = event});
    }
    command.event_to_signal = signal && !signal->counter_based ? signal : NULL;
    list->last = submit(ring, command);
    list->has_dependencies |= !command.copy.bytes;
    if (signal)
        signal->ticket = list->last;
    return list->synchronous ? wait_until(has_drained, list, UINT64_MAX) : ZE_RESULT_SUCCESS;
}

/* Marks the list before taking the lock, which would hide a second thread. */
static ze_result_t append(ze_command_list_handle_t handle, struct command command,
                          struct append_events append_events) {
    struct list *list = object_from(handle, LIST);
    REQUIRE(!atomic_exchange(&list->occupied, true), "two threads are inside one command list");
    ze_result_t result = append_alone(list, command, append_events);
    atomic_store(&list->occupied, false);
    return result;
}

static ze_result_t append_copy(ze_command_list_handle_t list, void *to, const void *from,
                               size_t bytes, ze_event_handle_t signal, uint32_t wait_count,
                               ze_event_handle_t *waits) {
    return append(list, (struct command){.copy = {.to = to, .from = from, .bytes = bytes}},
                  (struct append_events){signal, wait_count, waits});
}

static ze_result_t append_fill(ze_command_list_handle_t handle, void *to, const void *pattern,
                               size_t pattern_bytes, size_t bytes, ze_event_handle_t signal,
                               uint32_t wait_count, ze_event_handle_t *waits) {
    const struct list *list = object_from(handle, LIST);
    if (!pattern_bytes || (pattern_bytes & (pattern_bytes - 1)) ||
        pattern_bytes > (list->ordinal == COPY_ORDINAL ? 1 : LONGEST_PATTERN))
        return ZE_RESULT_ERROR_INVALID_SIZE;
    struct command command = {.copy = {.to = to, .bytes = bytes, .pattern_bytes = pattern_bytes}};
    memcpy(command.copy.pattern, pattern, pattern_bytes);
    return append(handle, command, (struct append_events){signal, wait_count, waits});
}

static ze_result_t append_barrier(ze_command_list_handle_t list, ze_event_handle_t signal,
                                  uint32_t wait_count, ze_event_handle_t *waits) {
    return append(list, (struct command){0}, (struct append_events){signal, wait_count, waits});
}

static ze_result_t append_signal(ze_command_list_handle_t list, ze_event_handle_t event) {
    return append_barrier(list, event, 0, NULL);
}

static ze_result_t append_wait(ze_command_list_handle_t list, uint32_t count,
                               ze_event_handle_t *events) {
    return append_barrier(list, NULL, count, events);
}

static ze_result_t append_reset(ze_command_list_handle_t list, ze_event_handle_t event) {
    return append(list, (struct command){.event_to_reset = (struct event *)event},
                  (struct append_events){0});
}

ze_result_t zeGetCommandListProcAddrTable(ze_api_version_t version,
                                          ze_command_list_dditable_t *table) {
    table->pfnCreateImmediate = create;
    table->pfnDestroy = destroy;
    table->pfnHostSynchronize = synchronize;
    table->pfnAppendMemoryCopy = append_copy;
    table->pfnAppendMemoryFill = append_fill;
    table->pfnAppendBarrier = append_barrier;
    table->pfnAppendSignalEvent = append_signal;
    table->pfnAppendWaitOnEvents = append_wait;
    table->pfnAppendEventReset = append_reset;
    return ZE_RESULT_SUCCESS;
}

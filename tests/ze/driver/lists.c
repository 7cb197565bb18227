#include "lists.h"

#include "cards.h"
#include "faults.h"
#include "graphs.h"

/* Intel's header for this extension is C++. */
enum { OFFLOAD_HINT = 0x0003001b };
struct offload_hint {
    ze_base_desc_t base;
    ze_bool_t is_enabled;
};

/* ---- A list's life ---- */

static ze_result_t create_list(ze_context_handle_t context_handle, ze_device_handle_t card_handle,
                               uint32_t ordinal, struct list **created) {
    struct context *context = object_from(context_handle, CONTEXT);
    struct card *card = card_in(context, card_handle);
    if (!has_engine(ordinal))
        return ZE_RESULT_ERROR_INVALID_ARGUMENT;
    TRY(take_resources(ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY));
    struct list *list = *created = object_create(LIST, sizeof *list, &context->object);
    list->stream.card = card;
    list->ordinal = ordinal;
    return ZE_RESULT_SUCCESS;
}

static bool asks_for_offload(const ze_command_queue_desc_t *wanted) {
    const struct offload_hint *hint = chained(wanted->pNext, (ze_structure_type_t)OFFLOAD_HINT);
    return (wanted->flags & ZE_COMMAND_QUEUE_FLAG_COPY_OFFLOAD_HINT) || (hint && hint->is_enabled);
}

static ze_result_t create_immediate(ze_context_handle_t context, ze_device_handle_t card,
                                    const ze_command_queue_desc_t *wanted,
                                    ze_command_list_handle_t *handle) {
    LOCK_UNTIL_RETURN();
    REQUIRE_STYPE(wanted, COMMAND_QUEUE_DESC);
    if (wanted->index > 0)
        return ZE_RESULT_ERROR_INVALID_ARGUMENT;
    struct list *list;
    TRY(create_list(context, card, wanted->ordinal, &list));
    list->immediate = true;
    list->in_order = wanted->flags & ZE_COMMAND_QUEUE_FLAG_IN_ORDER;
    list->synchronous = wanted->mode == ZE_COMMAND_QUEUE_MODE_SYNCHRONOUS;
    list->offloads_copies = asks_for_offload(wanted) && !is_armed(NO_COPY_ENGINE);
    *handle = (ze_command_list_handle_t)list;
    return ZE_RESULT_SUCCESS;
}

static ze_result_t create_regular(ze_context_handle_t context, ze_device_handle_t card,
                                  const ze_command_list_desc_t *wanted,
                                  ze_command_list_handle_t *handle) {
    LOCK_UNTIL_RETURN();
    REQUIRE_STYPE(wanted, COMMAND_LIST_DESC);
    struct list *list;
    TRY(create_list(context, card, wanted->commandQueueGroupOrdinal, &list));
    list->in_order = wanted->flags & ZE_COMMAND_LIST_FLAG_IN_ORDER;
    *handle = (ze_command_list_handle_t)list;
    return ZE_RESULT_SUCCESS;
}

static struct list *emptied(ze_command_list_handle_t handle, const char *action) {
    struct list *list = object_from(handle, LIST);
    REQUIRE(!list->occupied, "two threads are inside one command list");
    REQUIRE(has_drained(&list->stream) || card_was_reset(), "command list %s with work queued",
            action);
    REQUIRE(!list->graph, "command list %s while it records a graph", action);
    clear_recording(&list->recording);
    return list;
}

static ze_result_t destroy(ze_command_list_handle_t handle) {
    LOCK_UNTIL_RETURN();
    object_destroy(&emptied(handle, "destroyed")->object);
    return card_status();
}

static ze_result_t reset(ze_command_list_handle_t handle) {
    LOCK_UNTIL_RETURN();
    emptied(handle, "reset")->closed = false;
    return card_status();
}

static ze_result_t close_list(ze_command_list_handle_t handle) {
    LOCK_UNTIL_RETURN();
    struct list *list = object_from(handle, LIST);
    list->closed = !list->immediate;
    return card_status();
}

static ze_result_t is_immediate(ze_command_list_handle_t handle, ze_bool_t *answer) {
    LOCK_UNTIL_RETURN();
    *answer = ((const struct list *)object_from(handle, LIST))->immediate;
    return ZE_RESULT_SUCCESS;
}

static ze_result_t get_ordinal(ze_command_list_handle_t handle, uint32_t *ordinal) {
    LOCK_UNTIL_RETURN();
    *ordinal = ((const struct list *)object_from(handle, LIST))->ordinal;
    return ZE_RESULT_SUCCESS;
}

static ze_result_t synchronize(ze_command_list_handle_t handle, uint64_t nanoseconds) {
    LOCK_UNTIL_RETURN();
    const struct list *list = object_from(handle, LIST);
    if (!list->immediate)
        return ZE_RESULT_ERROR_INVALID_ARGUMENT;
    if (list->graph)
        return ZE_RESULT_ERROR_GRAPH_CAPTURE_UNSUPPORTED;
    return wait_until(has_drained, &list->stream, nanoseconds);
}

/* ---- Copies on the CPU ---- */

static bool waits_are_over(const void *subject) {
    const struct step *step = subject;
    for (uint32_t i = 0; i < step->wait_count; i++)
        if (!is_complete(object_from(step->waits[i], EVENT)))
            return false;
    return true;
}

static bool goes_to_cpu(const struct list *list, const struct step *step) {
    if (!is_small_enough_for_cpu(&step->command.copy))
        return false;
    return has_unregistered_end(&step->command.copy) ||
           (waits_are_over(step) && !list->has_dependencies);
}

/* On an in-order list, Intel's driver skips a barrier that has nothing to wait for, unless its
 * event is a plain one that is used for the first time. */
static bool is_real_barrier(const struct list *list, const struct step *step) {
    const struct event *signal = step->signal;
    bool has_new_event = signal && !signal->counter_based && !signal->was_used_in_order;
    return step->command.is_barrier && (!list->in_order || !waits_are_over(step) || has_new_event);
}

/* Imitates the real driver's small copies: the caller waits with no time limit, and then copies on
 * the CPU. On a list that is not in order, the copy overtakes those before it. */
static ze_result_t copy_on_cpu(struct list *list, const struct step *step) {
    TRY(wait_until(waits_are_over, step, UINT64_MAX));
    if (list->in_order || list->has_dependencies)
        TRY(wait_until(has_drained, &list->stream, UINT64_MAX));
    list->has_dependencies = false;
    perform_copy(&step->command.copy, NULL);
    if (step->signal) {
        step->signal->signalled = true;
        step->signal->ticket = list->stream.last;
        announce_change();
    }
    return ZE_RESULT_SUCCESS;
}

/* ---- Appending ---- */

static struct step step_on(const struct list *list, struct command command,
                           struct append_events events) {
    command.copy.card = list->stream.card;
    return (struct step){
        command,           events.signal ? object_from(events.signal, EVENT) : NULL,
        events.wait_count, (struct event **)events.waits,
        list->ordinal,     list->offloads_copies};
}

static bool runs_at_once(const struct list *list) {
    return list->immediate && !list->graph;
}

static ze_result_t admit(struct list *list, const struct step *step) {
    REQUIRE(!list->closed, "an append to a closed command list");
    TRY(take_resources(ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY));
    check_copy(&step->command.copy);
    if (step->signal && step->signal->counter_based && !list->in_order)
        return ZE_RESULT_ERROR_INVALID_ARGUMENT;
    TRY(follow_forks(list, step));
    if (step->signal && runs_at_once(list))
        require_reusable(step->signal);
    return ZE_RESULT_SUCCESS;
}

/* No graph keeps a wait on memory. It runs once, during the recording. */
void place_step(struct list *list, const struct step *step) {
    if (!list->immediate)
        record_step(&list->recording, step);
    else if (list->graph && !step->command.awaited_word)
        capture_step(list, step);
    else
        submit_step(&list->stream, step);
}

static ze_result_t append_alone(struct list *list, struct command command,
                                struct append_events events) {
    LOCK_UNTIL_RETURN();
    struct step step = step_on(object_from(list, LIST), command, events);
    TRY(admit(list, &step));
    list->has_dependencies |= runs_at_once(list) && is_real_barrier(list, &step);
    if (step.signal)
        step.signal->was_used_in_order |= list->in_order;
    if (runs_at_once(list) && goes_to_cpu(list, &step))
        return copy_on_cpu(list, &step);
    place_step(list, &step);
    return list->synchronous ? wait_until(has_drained, &list->stream, UINT64_MAX)
                             : ZE_RESULT_SUCCESS;
}

/* Marks the list before taking the lock, which would hide a second thread. */
ze_result_t append(ze_command_list_handle_t handle, struct command command,
                   struct append_events events) {
    struct list *list = object_from(handle, LIST);
    REQUIRE(!atomic_exchange(&list->occupied, true), "two threads are inside one command list");
    ze_result_t result = append_alone(list, command, events);
    atomic_store(&list->occupied, false);
    return result;
}

ze_result_t begin_batch(struct list *list, struct append_events events, struct step *end) {
    REQUIRE(!list->occupied, "two threads are inside one command list");
    if (!list->immediate)
        return ZE_RESULT_ERROR_INVALID_ARGUMENT;
    struct step begin = step_on(list, (struct command){0}, events);
    TRY(admit(list, &begin));
    *end = begin;
    end->wait_count = 0;
    begin.signal = NULL;
    place_step(list, &begin);
    return ZE_RESULT_SUCCESS;
}

void run_lists(struct stream *stream, uint32_t ordinal, uint32_t count,
               ze_command_list_handle_t *handles) {
    for (uint32_t i = 0; i < count; i++) {
        struct list *list = object_from(handles[i], LIST);
        REQUIRE(list->closed, "a command list is run that is not closed");
        REQUIRE(list->stream.card == stream->card && list->ordinal == ordinal,
                "a command list is run on another engine than its own");
        for (const struct step *step = NULL; (step = next_step(&list->recording, step));)
            submit_step(stream, step);
        list->stream.last = stream->last;
    }
}

/* No graph keeps these lists either. */
static ze_result_t append_lists(ze_command_list_handle_t handle, uint32_t count,
                                ze_command_list_handle_t *lists, ze_event_handle_t signal,
                                uint32_t wait_count, ze_event_handle_t *waits) {
    LOCK_UNTIL_RETURN();
    struct list *list = object_from(handle, LIST);
    struct step end;
    TRY(begin_batch(list, (struct append_events){signal, wait_count, waits}, &end));
    run_lists(&list->stream, list->ordinal, count, lists);
    place_step(list, &end);
    return ZE_RESULT_SUCCESS;
}

ze_result_t zeGetCommandListProcAddrTable(ze_api_version_t version,
                                          ze_command_list_dditable_t *table) {
    table->pfnCreateImmediate = create_immediate;
    table->pfnCreate = create_regular;
    table->pfnDestroy = destroy;
    table->pfnReset = reset;
    table->pfnClose = close_list;
    table->pfnIsImmediate = is_immediate;
    table->pfnGetOrdinal = get_ordinal;
    table->pfnHostSynchronize = synchronize;
    set_appends(table);
    set_graph_calls(table);
    return ZE_RESULT_SUCCESS;
}

ze_result_t zeGetCommandListExpProcAddrTable(ze_api_version_t version,
                                             ze_command_list_exp_dditable_t *table) {
    table->pfnImmediateAppendCommandListsExp = append_lists;
    return ZE_RESULT_SUCCESS;
}

/* Command queues, which run regular lists, and their fences. */
#include "cards.h"
#include "faults.h"
#include "lists.h"

struct queue {
    struct object object;
    struct stream stream;
    uint32_t ordinal;
    bool synchronous;
};

struct fence {
    struct object object;
    /* Whether it has been given to its queue since its last reset. */
    bool armed;
    struct ticket ticket;
};

static ze_result_t create(ze_context_handle_t context_handle, ze_device_handle_t card_handle,
                          const ze_command_queue_desc_t *wanted,
                          ze_command_queue_handle_t *handle) {
    LOCK_UNTIL_RETURN();
    struct context *context = object_from(context_handle, CONTEXT);
    struct card *card = card_in(context, card_handle);
    REQUIRE_STYPE(wanted, COMMAND_QUEUE_DESC);
    if (!has_engine(wanted->ordinal) || wanted->index > 0)
        return ZE_RESULT_ERROR_INVALID_ARGUMENT;
    TRY(take_resources(ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY));
    struct queue *queue = object_create(QUEUE, sizeof *queue, &context->object);
    queue->stream.card = card;
    queue->ordinal = wanted->ordinal;
    queue->synchronous = wanted->mode == ZE_COMMAND_QUEUE_MODE_SYNCHRONOUS;
    *handle = (ze_command_queue_handle_t)queue;
    return ZE_RESULT_SUCCESS;
}

static ze_result_t destroy(ze_command_queue_handle_t handle) {
    LOCK_UNTIL_RETURN();
    struct queue *queue = object_from(handle, QUEUE);
    REQUIRE(has_drained(&queue->stream) || card_was_reset(),
            "command queue destroyed with work queued");
    object_destroy(&queue->object);
    return card_status();
}

static ze_result_t execute(ze_command_queue_handle_t handle, uint32_t count,
                           ze_command_list_handle_t *lists, ze_fence_handle_t fence_handle) {
    LOCK_UNTIL_RETURN();
    struct queue *queue = object_from(handle, QUEUE);
    TRY(take_resources(ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY));
    run_lists(&queue->stream, queue->ordinal, count, lists);
    if (fence_handle) {
        struct fence *fence = object_from(fence_handle, FENCE);
        fence->armed = true;
        fence->ticket = queue->stream.last;
    }
    return queue->synchronous ? wait_until(has_drained, &queue->stream, UINT64_MAX)
                              : ZE_RESULT_SUCCESS;
}

static ze_result_t synchronize(ze_command_queue_handle_t handle, uint64_t nanoseconds) {
    LOCK_UNTIL_RETURN();
    const struct queue *queue = object_from(handle, QUEUE);
    return wait_until(has_drained, &queue->stream, nanoseconds);
}

static ze_result_t create_fence(ze_command_queue_handle_t queue, const ze_fence_desc_t *wanted,
                                ze_fence_handle_t *handle) {
    LOCK_UNTIL_RETURN();
    REQUIRE_STYPE(wanted, FENCE_DESC);
    TRY(take_resources(ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY));
    struct fence *fence = object_create(FENCE, sizeof *fence, object_from(queue, QUEUE));
    fence->armed = wanted->flags & ZE_FENCE_FLAG_SIGNALED;
    *handle = (ze_fence_handle_t)fence;
    return ZE_RESULT_SUCCESS;
}

static ze_result_t destroy_fence(ze_fence_handle_t handle) {
    LOCK_UNTIL_RETURN();
    object_destroy(object_from(handle, FENCE));
    return card_status();
}

static bool is_signalled(const void *subject) {
    const struct fence *fence = subject;
    return fence->armed && has_passed(fence->ticket);
}

static ze_result_t await_fence(ze_fence_handle_t handle, uint64_t nanoseconds) {
    LOCK_UNTIL_RETURN();
    return wait_until(is_signalled, object_from(handle, FENCE), nanoseconds);
}

static ze_result_t query_fence(ze_fence_handle_t handle) {
    return await_fence(handle, 0);
}

static ze_result_t reset_fence(ze_fence_handle_t handle) {
    LOCK_UNTIL_RETURN();
    ((struct fence *)object_from(handle, FENCE))->armed = false;
    return card_status();
}

ze_result_t zeGetCommandQueueProcAddrTable(ze_api_version_t version,
                                           ze_command_queue_dditable_t *table) {
    table->pfnCreate = create;
    table->pfnDestroy = destroy;
    table->pfnExecuteCommandLists = execute;
    table->pfnSynchronize = synchronize;
    return ZE_RESULT_SUCCESS;
}

ze_result_t zeGetFenceProcAddrTable(ze_api_version_t version, ze_fence_dditable_t *table) {
    table->pfnCreate = create_fence;
    table->pfnDestroy = destroy_fence;
    table->pfnHostSynchronize = await_fence;
    table->pfnQueryStatus = query_fence;
    table->pfnReset = reset_fence;
    return ZE_RESULT_SUCCESS;
}

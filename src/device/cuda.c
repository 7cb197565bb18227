/* The driver device for CUDA. It works in the card's primary context, which the CUDA runtime
 * shares. */
#include "device/card_kind.h"
#include "device/cuda_card.h"
#include "device/cuda_first_use.h"
#include "device/device.h"

#include <stdio.h>
#include <stdlib.h>

static const char *queue_create(void *card, void **queue) {
    struct cuda_entry entry = cuda_enter(card);
    return cuda_leave(entry, cu.stream_create((cu_stream *)queue, CU_NON_BLOCKING_STREAM));
}

static void queue_destroy(void *card, void *queue) {
    struct cuda_entry entry = cuda_enter(card);
    cuda_leave(entry, cu.stream_destroy(queue));
}

static const char *copy(void *card, void *queue, void *to, const void *from, size_t bytes,
                        ferry_direction direction) {
    struct cuda_entry entry = cuda_enter(card);
    if (direction == FERRY_TO_HOST)
        return cuda_leave(entry, cu.copy_to_host(to, (cu_pointer)from, bytes, queue));
    if (direction == FERRY_TO_DEVICE)
        return cuda_leave(entry, cu.copy_to_device((cu_pointer)to, from, bytes, queue));
    return cuda_leave(entry, cu.copy_on_device((cu_pointer)to, (cu_pointer)from, bytes, queue));
}

/* A portable registration serves all cards, so a range that another card has registered is not an
 * error. */
static const char *pin(void *card, void *host, size_t bytes) {
    struct cuda_entry entry = cuda_enter(card);
    cu_result result = cu.host_register(host, bytes, CU_REGISTER_PORTABLE | CU_REGISTER_MAPPED);
    return cuda_leave(entry, result == CU_ALREADY_REGISTERED ? CU_SUCCESS : result);
}

static void unpin(void *card, void *host) {
    struct cuda_entry entry = cuda_enter(card);
    cuda_leave(entry, cu.host_unregister(host));
}

static const char *is_capturing(void *card, void *stream, bool *capturing) {
    struct cuda_entry entry = cuda_enter(card);
    int status = CU_NOT_CAPTURING;
    cu_result result = cu.stream_is_capturing(stream, &status);
    *capturing = status != CU_NOT_CAPTURING;
    return cuda_leave(entry, result);
}

static const char *memory_allocate(void *card, size_t bytes, void **memory) {
    struct cuda_entry entry = cuda_enter(card);
    cu_pointer pointer = 0;
    cu_result result = cu.memory_allocate(&pointer, bytes);
    *memory = (void *)pointer;
    return cuda_leave(entry, result);
}

static void memory_free(void *card, void *memory) {
    struct cuda_entry entry = cuda_enter(card);
    cuda_leave(entry, cu.memory_free((cu_pointer)memory));
}

static const char *host_allocate(void *card, size_t bytes, void **memory) {
    struct cuda_entry entry = cuda_enter(card);
    return cuda_leave(entry, cu.host_allocate(memory, bytes, 0));
}

static void host_free(void *card, void *memory) {
    struct cuda_entry entry = cuda_enter(card);
    cuda_leave(entry, cu.host_free(memory));
}

static const char *wait_event(void *card, void *stream, void *event) {
    struct cuda_entry entry = cuda_enter(card);
    return cuda_leave(entry, cu.stream_wait_event(stream, event, 0));
}

static const char *wait_word(void *card, void *queue, void *word, uint32_t value) {
    struct cuda_entry entry = cuda_enter(card);
    cu_pointer pointer;
    cu_result result = cu.host_device_pointer(&pointer, word, 0);
    bool is_locked = cuda_first_use_begin(queue, WORK_WAIT);
    if (result == CU_SUCCESS)
        result = cu.stream_wait_value(queue, pointer, value, CU_WAIT_CYCLIC_AT_LEAST);
    cuda_first_use_end(is_locked);
    return cuda_leave(entry, result);
}

static const char *write_word(void *card, void *queue, void *word, uint32_t value) {
    struct cuda_entry entry = cuda_enter(card);
    cu_pointer pointer;
    cu_result result = cu.host_device_pointer(&pointer, word, 0);
    if (result == CU_SUCCESS)
        result = cu.stream_write_value(queue, pointer, value, CU_WRITE_AFTER_FENCE);
    return cuda_leave(entry, result);
}

static void close_card(void *context) {
    struct cuda_card *card = context;
    struct cuda_entry entry = cuda_enter(card);
    while (card->spare_count)
        cu.event_destroy(card->spare_events[--card->spare_count]);
    for (size_t i = 0; i < COUNT_OF(card->modules); i++)
        if (card->modules[i].module)
            cu.module_unload(card->modules[i].module);
    cuda_leave(entry, CU_SUCCESS);
    cu.context_release(card->device);
    free(card);
}

static const ferry_device_ops cuda_ops = {
    .size = sizeof cuda_ops,
    .queue_create = queue_create,
    .queue_destroy = queue_destroy,
    .copy = copy,
    .event_record = cuda_event_record,
    .event_query = cuda_event_query,
    .event_release = cuda_event_release,
    .pin = pin,
    .unpin = unpin,
    .is_capturing = is_capturing,
    .memory_allocate = memory_allocate,
    .memory_free = memory_free,
    .close = close_card,
    .wait_event = wait_event,
    .wait_word = wait_word,
    .write_word = write_word,
};

static ferry_result open_driver_device(int index, ferry_device **device) {
    TRY(cuda_driver_load());
    struct cuda_card opened = {.lock = PTHREAD_MUTEX_INITIALIZER};
    TRY(device_result("cuDeviceGet", cuda_reason(cu.device_get(&opened.device, index))));
    TRY(device_result("cuDevicePrimaryCtxRetain",
                      cuda_reason(cu.context_retain(&opened.context, opened.device))));
    struct cuda_card *card = malloc(sizeof *card);
    if (!card) {
        cu.context_release(opened.device);
        return fail(FERRY_SYSTEM_ERROR, "cannot allocate a device: out of memory");
    }
    *card = opened;
    ferry_result result = device_create(&cuda_ops, card, device);
    if (result == FERRY_OK)
        (*device)->kernels = &cuda_kernel_ops;
    else
        close_card(card);
    return result;
}

static ferry_result describe(int index, int version, struct card *card) {
    int device, domain = 0, bus = 0, slot = 0, integrated = 0;
    size_t memory = 0;
    struct cu_uuid uuid;
    *card = (struct card){0};
    TRY(device_result("cuDeviceGet", cuda_reason(cu.device_get(&device, index))));
    TRY(device_result("cuDeviceGetUuid", cuda_reason(cu.device_uuid(&uuid, device))));
    card_set_uuid(card, uuid.bytes);
    /* The other fields are only for reports, so failures are ignored. */
    cu.device_name(card->name, sizeof card->name, device);
    cu.device_memory(&memory, device);
    cu.device_attribute(&integrated, CU_ATTRIBUTE_INTEGRATED, device);
    if (cu.device_attribute(&domain, CU_ATTRIBUTE_PCI_DOMAIN, device) == CU_SUCCESS &&
        cu.device_attribute(&bus, CU_ATTRIBUTE_PCI_BUS, device) == CU_SUCCESS &&
        cu.device_attribute(&slot, CU_ATTRIBUTE_PCI_DEVICE, device) == CU_SUCCESS)
        snprintf(card->pci, sizeof card->pci, "%04x:%02x:%02x.0", domain, bus & 0xff, slot & 0xff);
    snprintf(card->driver, sizeof card->driver, "CUDA %d.%d", version / 1000, version % 1000 / 10);
    card->memory_bytes = memory;
    card->integrated = integrated;
    return FERRY_OK;
}

static ferry_result list(struct cards *cards) {
    int version = 0;
    TRY(cuda_driver_load());
    TRY(device_result("cuDeviceGetCount", cuda_reason(cu.device_count(&cards->count))));
    cu.driver_version(&version);
    cards->count = MIN(cards->count, MAX_CARDS);
    for (int i = 0; i < cards->count; i++)
        TRY(describe(i, version, &cards->at[i]));
    return cards->count ? FERRY_OK : fail(FERRY_DEVICE_ERROR, "CUDA sees no GPU");
}

const struct card_kind cuda_kind = {
    .name = "cuda",
    .list = list,
    .open_driver_device = open_driver_device,
    .host_allocate = host_allocate,
    .host_free = host_free,
};

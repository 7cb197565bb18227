/* The driver device for CUDA. It works in the card's primary context, which the CUDA runtime
 * shares. */
#include "device/card_kind.h"
#include "device/cuda_driver.h"
#include "device/device.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

enum { SPARE_EVENTS = 64 };

struct state {
    int device;
    cu_context context;
    pthread_mutex_t lock;
    int spare_count;
    cu_event spare_events[SPARE_EVENTS];
};

/* What leave() must undo. */
struct entry {
    bool pushed;
    int capture_mode;
};

/* Makes the card's context current; if that fails, so does the call that follows. Also relaxes the
 * capture mode: in the default one, polling an event would break any graph that the program is
 * capturing. */
static struct entry enter(const struct state *card) {
    struct entry entry = {.capture_mode = CU_CAPTURE_RELAXED};
    cu_context current = NULL;
    cu.context_current(&current);
    entry.pushed = current != card->context && cu.context_push(card->context) == CU_SUCCESS;
    cu.exchange_capture_mode(&entry.capture_mode);
    return entry;
}

static const char *leave(struct entry entry, cu_result result) {
    cu_context popped;
    cu.exchange_capture_mode(&entry.capture_mode);
    if (entry.pushed)
        cu.context_pop(&popped);
    return cuda_reason(result);
}

static const char *queue_create(void *card, void **queue) {
    struct entry entry = enter(card);
    return leave(entry, cu.stream_create((cu_stream *)queue, CU_NON_BLOCKING_STREAM));
}

static void queue_destroy(void *card, void *queue) {
    struct entry entry = enter(card);
    leave(entry, cu.stream_destroy(queue));
}

static const char *copy(void *card, void *queue, void *to, const void *from, size_t bytes,
                        ferry_direction direction) {
    struct entry entry = enter(card);
    if (direction == FERRY_TO_HOST)
        return leave(entry, cu.copy_to_host(to, (cu_pointer)from, bytes, queue));
    if (direction == FERRY_TO_DEVICE)
        return leave(entry, cu.copy_to_device((cu_pointer)to, from, bytes, queue));
    return leave(entry, cu.copy_on_device((cu_pointer)to, (cu_pointer)from, bytes, queue));
}

static void event_release(void *context, void *event) {
    struct state *card = context;
    pthread_mutex_lock(&card->lock);
    bool kept = card->spare_count < SPARE_EVENTS;
    if (kept)
        card->spare_events[card->spare_count++] = event;
    pthread_mutex_unlock(&card->lock);
    if (!kept) {
        struct entry entry = enter(card);
        leave(entry, cu.event_destroy(event));
    }
}

static const char *event_record(void *context, void *stream, void **recorded) {
    struct state *card = context;
    pthread_mutex_lock(&card->lock);
    cu_event event = card->spare_count ? card->spare_events[--card->spare_count] : NULL;
    pthread_mutex_unlock(&card->lock);

    struct entry entry = enter(card);
    cu_result result = event ? CU_SUCCESS : cu.event_create(&event, CU_EVENT_WITHOUT_TIMING);
    if (result == CU_SUCCESS)
        result = cu.event_record(event, stream);
    if (result == CU_SUCCESS)
        *recorded = event;
    else if (event)
        event_release(card, event);
    return leave(entry, result);
}

static const char *event_query(void *card, void *event, bool *done) {
    struct entry entry = enter(card);
    cu_result result = cu.event_query(event);
    *done = result == CU_SUCCESS;
    return leave(entry, result == CU_NOT_READY ? CU_SUCCESS : result);
}

/* A portable registration serves all cards, so a range that another card has registered is not an
 * error. */
static const char *pin(void *card, void *host, size_t bytes) {
    struct entry entry = enter(card);
    cu_result result = cu.host_register(host, bytes, CU_REGISTER_PORTABLE | CU_REGISTER_MAPPED);
    return leave(entry, result == CU_ALREADY_REGISTERED ? CU_SUCCESS : result);
}

static void unpin(void *card, void *host) {
    struct entry entry = enter(card);
    leave(entry, cu.host_unregister(host));
}

static const char *is_capturing(void *card, void *stream, bool *capturing) {
    struct entry entry = enter(card);
    int status = CU_NOT_CAPTURING;
    cu_result result = cu.stream_is_capturing(stream, &status);
    *capturing = status != CU_NOT_CAPTURING;
    return leave(entry, result);
}

static const char *memory_allocate(void *card, size_t bytes, void **memory) {
    struct entry entry = enter(card);
    cu_pointer pointer = 0;
    cu_result result = cu.memory_allocate(&pointer, bytes);
    *memory = (void *)pointer;
    return leave(entry, result);
}

static void memory_free(void *card, void *memory) {
    struct entry entry = enter(card);
    leave(entry, cu.memory_free((cu_pointer)memory));
}

static const char *host_allocate(void *card, size_t bytes, void **memory) {
    struct entry entry = enter(card);
    return leave(entry, cu.host_allocate(memory, bytes, 0));
}

static void host_free(void *card, void *memory) {
    struct entry entry = enter(card);
    leave(entry, cu.host_free(memory));
}

static const char *wait_event(void *card, void *stream, void *event) {
    struct entry entry = enter(card);
    return leave(entry, cu.stream_wait_event(stream, event, 0));
}

static const char *wait_word(void *card, void *queue, void *word, uint32_t value) {
    struct entry entry = enter(card);
    cu_pointer pointer;
    cu_result result = cu.host_device_pointer(&pointer, word, 0);
    if (result == CU_SUCCESS)
        result = cu.stream_wait_value(queue, pointer, value, CU_WAIT_CYCLIC_AT_LEAST);
    return leave(entry, result);
}

static const char *write_word(void *card, void *queue, void *word, uint32_t value) {
    struct entry entry = enter(card);
    cu_pointer pointer;
    cu_result result = cu.host_device_pointer(&pointer, word, 0);
    if (result == CU_SUCCESS)
        result = cu.stream_write_value(queue, pointer, value, CU_WRITE_AFTER_FENCE);
    return leave(entry, result);
}

static void close_card(void *context) {
    struct state *card = context;
    struct entry entry = enter(card);
    while (card->spare_count)
        cu.event_destroy(card->spare_events[--card->spare_count]);
    leave(entry, CU_SUCCESS);
    cu.context_release(card->device);
    free(card);
}

static const ferry_device_ops cuda_ops = {
    .size = sizeof cuda_ops,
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
    .wait_event = wait_event,
    .wait_word = wait_word,
    .write_word = write_word,
};

static ferry_result open_driver_device(int index, ferry_device **device) {
    TRY(cuda_driver_load());
    struct state opened = {.lock = PTHREAD_MUTEX_INITIALIZER};
    TRY(device_result("cuDeviceGet", cuda_reason(cu.device_get(&opened.device, index))));
    TRY(device_result("cuDevicePrimaryCtxRetain",
                      cuda_reason(cu.context_retain(&opened.context, opened.device))));
    struct state *card = malloc(sizeof *card);
    if (!card) {
        cu.context_release(opened.device);
        return fail(FERRY_SYSTEM_ERROR, "cannot allocate a device: out of memory");
    }
    *card = opened;
    ferry_result result = device_create(&cuda_ops, card, device);
    if (result != FERRY_OK)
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

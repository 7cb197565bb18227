#include "device/cuda_card.h"

void cuda_event_release(void *context, void *event) {
    struct cuda_card *card = context;
    pthread_mutex_lock(&card->lock);
    bool kept = card->spare_count < SPARE_EVENTS;
    if (kept)
        card->spare_events[card->spare_count++] = event;
    pthread_mutex_unlock(&card->lock);
    if (!kept) {
        struct cuda_entry entry = cuda_enter(card);
        cuda_leave(entry, cu.event_destroy(event));
    }
}

const char *cuda_event_record(void *context, void *stream, void **recorded) {
    struct cuda_card *card = context;
    pthread_mutex_lock(&card->lock);
    cu_event event = card->spare_count ? card->spare_events[--card->spare_count] : NULL;
    pthread_mutex_unlock(&card->lock);

    struct cuda_entry entry = cuda_enter(card);
    cu_result result = event ? CU_SUCCESS : cu.event_create(&event, CU_EVENT_WITHOUT_TIMING);
    if (result == CU_SUCCESS)
        result = cu.event_record(event, stream);
    if (result == CU_SUCCESS)
        *recorded = event;
    else if (event)
        cuda_event_release(card, event);
    return cuda_leave(entry, result);
}

const char *cuda_event_query(void *card, void *event, bool *done) {
    struct cuda_entry entry = cuda_enter(card);
    cu_result result = cu.event_query(event);
    *done = result == CU_SUCCESS;
    return cuda_leave(entry, result == CU_NOT_READY ? CU_SUCCESS : result);
}

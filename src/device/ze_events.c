#include "device/ze_events.h"

#include "base/numbers.h"

#include <stdlib.h>

enum { BLOCK_EVENTS = 64 };
#define LAST_WAIT (100 * MILLISECOND)

struct event_block {
    struct event_block *next;
    ze_event_pool pool;
    uint32_t made;
    struct pooled_event events[BLOCK_EVENTS];
};

/* A wait of length 0 acts like zeEventQueryStatus, but also succeeds in the modes of Intel's driver
 * that execute nothing. */
const char *ze_event_query(struct pooled_event *event, bool *done) {
    ze_result result = ze.zeEventHostSynchronize(event->handle, 0);
    *done = result == L0_RESULT_SUCCESS;
    event->in_flight &= !*done;
    return result == L0_RESULT_NOT_READY ? NULL : ze_reason("zeEventHostSynchronize", result);
}

static void push(struct pooled_event **list, struct pooled_event *event) {
    event->next = *list;
    *list = event;
}

/* Adds a pool of events. It names the card, or the driver would make it for every card in the
 * context. */
static const char *add_block(struct ze_events *events, const struct ze_open_card *card) {
    struct event_block *block = calloc(1, sizeof *block);
    if (!block)
        return "out of memory";
    struct ze_event_pool_desc desc = {L0_STRUCTURE_TYPE_EVENT_POOL_DESC, NULL,
                                      L0_EVENT_POOL_FLAG_HOST_VISIBLE, BLOCK_EVENTS};
    ze_device device = card->card.device;
    const char *reason = ZE_CALL(zeEventPoolCreate, card->context, &desc, 1, &device, &block->pool);
    if (reason) {
        free(block);
        return reason;
    }
    block->next = events->blocks;
    events->blocks = block;
    return NULL;
}

static const char *add_spare(struct ze_events *events, const struct ze_open_card *card) {
    bool has_room = events->blocks && events->blocks->made < BLOCK_EVENTS;
    const char *reason = has_room ? NULL : add_block(events, card);
    if (reason)
        return reason;
    struct event_block *block = events->blocks;
    struct pooled_event *event = &block->events[block->made];
    struct ze_event_desc desc = {L0_STRUCTURE_TYPE_EVENT_DESC, NULL, block->made,
                                 L0_EVENT_SCOPE_FLAG_HOST, L0_EVENT_SCOPE_FLAG_HOST};
    if ((reason = ZE_CALL(zeEventCreate, block->pool, &desc, &event->handle)))
        return reason;
    block->made++;
    push(&events->spare, event);
    return NULL;
}

const char *ze_events_take(struct ze_events *events, const struct ze_open_card *card,
                           struct pooled_event **taken) {
    pthread_mutex_lock(&events->lock);

    const char *reason = events->spare ? NULL : add_spare(events, card);
    struct pooled_event *event = events->spare;
    if (event && event->needs_reset)
        reason = ZE_CALL(zeEventHostReset, event->handle);
    if (event && !reason) {
        events->spare = event->next;
        event->needs_reset = true;
        *taken = event;
    }
    pthread_mutex_unlock(&events->lock);
    return reason;
}

const char *ze_events_take_new(struct ze_events *events, const struct ze_open_card *card,
                               ze_command_list list, struct pooled_event **taken) {
    pthread_mutex_lock(&events->lock);
    const char *reason = add_spare(events, card);
    if (!reason) {
        struct pooled_event *event = *taken = events->spare;
        events->spare = event->next;
        event->needs_reset = true;
        event->first_of = list;
    }
    pthread_mutex_unlock(&events->lock);
    return reason;
}

void ze_events_leave_list(struct ze_events *events, ze_command_list list) {
    struct pooled_event *found = NULL;
    pthread_mutex_lock(&events->lock);
    for (struct event_block *block = events->blocks; block; block = block->next)
        for (uint32_t i = 0; i < block->made; i++)
            if (block->events[i].first_of == list)
                found = &block->events[i];
    if (found)
        found->first_of = NULL;
    pthread_mutex_unlock(&events->lock);
    if (found)
        ze_events_give_back(events, found);
}

/* An event that stays in flight is never touched again: Intel's driver would follow its pointer to
 * a list that the caller may have destroyed by then. */
void ze_events_give_back(struct ze_events *events, struct pooled_event *event) {
    bool is_unfinished = event->in_flight &&
                         ze.zeEventHostSynchronize(event->handle, LAST_WAIT) != L0_RESULT_SUCCESS;
    event->in_flight = is_unfinished;
    pthread_mutex_lock(&events->lock);
    if (is_unfinished)
        events->has_unfinished = true;
    else
        push(&events->spare, event);
    pthread_mutex_unlock(&events->lock);
}

bool ze_events_destroy(struct ze_events *events) {
    for (struct event_block *block; (block = events->blocks); free(block)) {
        events->blocks = block->next;
        if (events->has_unfinished)
            continue;
        while (block->made)
            ze.zeEventDestroy(block->events[--block->made].handle);
        ze.zeEventPoolDestroy(block->pool);
    }
    return !events->has_unfinished;
}

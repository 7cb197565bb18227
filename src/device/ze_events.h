/* A card's supply of events. Each is used again only once it has been seen signalled: resetting
 * one that a list has yet to signal would make a later copy look finished. */
#pragma once

#include "device/ze_cards.h"

#include <pthread.h>

struct pooled_event {
    struct pooled_event *next;
    ze_event handle;
    bool in_flight; /* given to a list, and not yet seen signalled */
    bool needs_reset;
    ze_command_list first_of; /* the list whose first barrier it belongs to, or NULL */
};

struct ze_events {
    pthread_mutex_t lock;
    struct event_block *blocks;
    struct pooled_event *spare;
    bool has_unfinished; /* some event was given back while in flight */
};

/* Gives an event that is not signalled. */
const char *ze_events_take(struct ze_events *events, const struct ze_open_card *card,
                           struct pooled_event **event);
/* Gives an event that has never been used. It stays with the list until ze_events_leave_list, which
 * must come before the list is destroyed. */
const char *ze_events_take_new(struct ze_events *events, const struct ze_open_card *card,
                               ze_command_list list, struct pooled_event **event);
void ze_events_leave_list(struct ze_events *events, ze_command_list list);
const char *ze_event_query(struct pooled_event *event, bool *done);
void ze_events_give_back(struct ze_events *events, struct pooled_event *event);
/* Destroys all events. If a list may still signal one, it leaks them all instead and gives
 * false. */
bool ze_events_destroy(struct ze_events *events);

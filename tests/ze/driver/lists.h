/* Command lists. An immediate one runs its steps, and a regular one records them. */
#pragma once

#include "steps.h"

#include <stdatomic.h>

struct list {
    struct object object;
    /* A regular list's stream only says where its latest run ends. */
    struct stream stream;
    uint32_t ordinal;
    bool immediate, in_order, synchronous, offloads_copies;
    /* Whether a barrier or a wait has reached the engine since the last copy on the CPU. */
    bool has_dependencies;
    atomic_bool occupied;
    bool closed;
    struct recording recording;
    /* The graph that an immediate list records into, or NULL. */
    struct graph *graph;
};

/* The events that every append takes. */
struct append_events {
    ze_event_handle_t signal;
    uint32_t wait_count;
    ze_event_handle_t *waits;
};

/* Takes the lock itself. */
ze_result_t append(ze_command_list_handle_t handle, struct command command,
                   struct append_events events);
/* Begins an append of several steps, and gives the step that ends it. */
ze_result_t begin_batch(struct list *list, struct append_events events, struct step *end);
/* Submits or records the step, as the list is now. */
void place_step(struct list *list, const struct step *step);
/* Submits the steps of closed regular lists. */
void run_lists(struct stream *stream, uint32_t ordinal, uint32_t count,
               ze_command_list_handle_t *handles);
void set_appends(ze_command_list_dditable_t *table);
ze_result_t append_host_function(ze_command_list_handle_t list, void (*function)(void *),
                                 void *argument, const void *next, ze_event_handle_t signal,
                                 uint32_t wait_count, ze_event_handle_t *waits);
ze_result_t append_wait_on_memory(ze_command_list_handle_t list, const uint32_t *comparison,
                                  void *address, uint32_t value, ze_event_handle_t signal);

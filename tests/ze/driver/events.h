#pragma once

#include "engines.h"

struct event {
    struct object object;
    uint32_t index;
    bool host_visible, signalled;
    /* A counter-based event only names a position in a ring, so it may be reused or destroyed at
     * any time. */
    bool counter_based;
    struct ticket ticket;
    /* Where a graph that is still being recorded signals it. */
    struct capture_point {
        struct graph *graph;
        uint32_t branch;
        uint64_t step;
    } captured;
};

bool is_complete(const void *event);
/* Reports a violation unless a new command may signal this event. */
void require_reusable(const struct event *event);
ze_result_t create_counter_event(ze_context_handle_t context, ze_device_handle_t card,
                                 const ze_base_desc_t *wanted, ze_event_handle_t *handle);

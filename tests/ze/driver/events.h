#pragma once

#include "engines.h"

struct event {
    struct object object;
    uint32_t index;
    bool host_visible, signalled;
    /* Such an event only names a place in a ring, so it may be reused or destroyed at any time. */
    bool counter_based;
    struct ticket ticket;
};

bool is_complete(const void *event);
/* For an event that a new command is to signal. */
void require_reusable(const struct event *event);
ze_result_t create_counter_event(ze_context_handle_t context, ze_device_handle_t card,
                                 const ze_base_desc_t *wanted, ze_event_handle_t *handle);

/* A program that uses the software driver directly, rightly and wrongly. */
#pragma once

#include "check.h"
#include "softze.h"

#include <level_zero/ze_api.h>

#define ZE(call) GIVES(call, ZE_RESULT_SUCCESS)
#define GIVES(call, expected)                                                                      \
    do {                                                                                           \
        ze_result_t given = (call);                                                                \
        CHECK_THAT(given == (expected), "%s gave %#x", #call, (unsigned)given);                    \
    } while (0)

/* Too large for the CPU to copy, and the size of one physical block. */
enum { LARGE = 128 << 10 };

struct scenario {
    const char *name;
    void (*run)(void);
};
/* Each list ends with an empty entry. */
extern const struct scenario behaviours[], misuses[], kernel_scenarios[], mailbox_scenarios[],
    replay_scenarios[];

/* The objects that a scenario uses. They are made on the first card before it, and given back after
 * it. */
extern struct rig {
    ze_driver_handle_t driver;
    ze_device_handle_t cards[2];
    ze_context_handle_t context;
    ze_command_list_handle_t list;
    ze_event_pool_handle_t pool;
    ze_event_handle_t event;
    ze_physical_mem_handle_t blocks[2];
    /* These buffers have LARGE bytes each, except the last, which spans both blocks. */
    char *host, *imported, *device, *spanning;
    ze_result_t (*import)(ze_driver_handle_t, void *, size_t);
    ze_result_t (*release)(ze_driver_handle_t, void *);
    __typeof__(softze_inject) *inject;
    __typeof__(softze_hold) *hold;
    __typeof__(softze_allow) *allow;
    __typeof__(softze_live_handles) *live_handles;
} rig;

char *allocate_on(ze_device_handle_t card, size_t bytes);
ze_result_t start_copy(void *to, const void *from, size_t bytes, ze_event_handle_t event);
void copy(void *to, const void *from, size_t bytes);
/* Leaves a copy queued on a held engine, to signal the rig's event. */
void leave_in_flight(void *to, const void *from);

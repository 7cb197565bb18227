/* The built-in drivers. */
#pragma once

#include "base/cards.h"

/* What a vendor's driver offers. The functions that take a context take that of open_bare's device,
 * and report like ferry_device_ops. */
struct card_kind {
    const char *name;
    /* Starts the driver in this process. Fails if it sees no card. */
    ferry_result (*list)(struct cards *cards);
    /* Just the driver's calls: its copies need pinned host memory, and it has not been checked. */
    ferry_result (*open_driver_device)(int index, ferry_device **device);
    /* Host memory that copies can use without pinning. */
    const char *(*host_allocate)(void *context, size_t bytes, void **memory);
    void (*host_free)(void *context, void *memory);
    /* Whether the card is lost, where events do not tell. May be NULL. */
    const char *(*check_health)(void *context);
    /* Whether its copies must go through a relay on the import route too, whatever else the driver
     * can do. A relay paces small copies, and takes the framework's streams. */
    bool needs_staging;
    bool needs_idle_pause; /* see idle.h */
};

extern const struct card_kind cuda_kind, ze_kind;

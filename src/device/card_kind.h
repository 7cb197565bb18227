/* The built-in drivers. */
#pragma once

#include "base/cards.h"

/* What a vendor's driver offers. The functions that take a context take that of a driver device,
 * and report failures as ferry_device_ops does. */
struct card_kind {
    const char *name;
    /* Starts the driver in this process. Fails if it sees no card. */
    ferry_result (*list)(struct cards *cards);
    /* Opens a driver device, whose table maps directly to the driver's calls. Its copies need
     * pinned host memory, and it has passed no check. */
    ferry_result (*open_driver_device)(int index, ferry_device **device);
    /* Allocates host memory that copies can use without pinning. */
    const char *(*host_allocate)(void *context, size_t bytes, void **memory);
    void (*host_free)(void *context, void *memory);
    /* Reports a lost card, for drivers whose events do not. May be NULL. */
    const char *(*check_health)(void *context);
    /* Gives a staging layer over this driver's device the kernels that the ranks of a communicator
     * must prove. NULL if the driver device brings its own. `framework` may be NULL. */
    void (*add_kernels)(ferry_device *device, ferry_device *framework, const struct card *card);
    /* Whether the import route also needs the staging layer, whatever else the driver can do. That
     * layer paces small copies, and takes the framework's streams. */
    bool needs_staging;
    bool needs_idle_pause; /* see idle.h */
};

extern const struct card_kind cuda_kind, ze_kind;

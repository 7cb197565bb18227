/* A host-ordered device on top of another, whose copies it cuts up, paces and, where the host's
 * side is not pinned, passes through a bounce buffer. Its queues advance when they are asked
 * about. A failure is final for a queue, since a driver's state is unknown after one. */
#pragma once

#include "base/settings.h"
#include "device/card_kind.h"
#include "device/device.h"

#define BOUNCE_NOTICE "import failed (%s); using the bounce route for what cannot be imported"

struct staging_config {
    enum route route;
    ferry_device *inner;          /* a bare device, or the framework's */
    const struct card_kind *kind; /* of a bare device */
    ferry_device *framework;      /* whose streams calls name; NULL for those of `copies` */
    /* Whether what cannot be pinned may go through the bounce buffer, once the relay has passed its
     * start-up check. The buffer then gets its own, before this witness if there is one. */
    bool may_fall_back;
    ferry_device *reference;
    bool needs_idle_pause; /* see idle.h */
};

/* Takes references of its own to the devices. */
ferry_result staging_create(const struct staging_config *config, ferry_device **device);

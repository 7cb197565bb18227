/* The staging layer: a host-ordered device on top of another. It splits and paces copies, and
 * passes those of unpinned host memory through a bounce buffer. Its queues advance only when they
 * are called. A failure is final for a queue, since the driver's state is unknown afterwards. */
#pragma once

#include "base/settings.h"
#include "device/card_kind.h"
#include "device/device.h"

#define BOUNCE_NOTICE "import failed (%s); using the bounce route for what cannot be imported"

struct staging_config {
    enum route route;
    ferry_device *inner;          /* makes the copies: a driver device, or the framework's */
    const struct card_kind *kind; /* if `inner` is a driver device */
    ferry_device *framework;      /* owns the callers' streams; NULL if `inner` does */
    /* Whether memory that cannot be pinned may use the bounce buffer, once the route has passed its
     * start-up check. The buffer is then checked too, against `reference` if that is set. */
    bool may_fall_back;
    ferry_device *reference;
    bool needs_idle_pause; /* see idle.h */
};

/* Retains the devices that `config` names. */
ferry_result staging_create(const struct staging_config *config, ferry_device **device);

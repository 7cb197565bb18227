/* Opening a card: the first route between it and the arena that passes the start-up check. */
#pragma once

#include "base/settings.h"
#include "device/cards.h"

const char *route_name(enum route route);

/* Like ferry_device_open, with `route` for the setting. `framework` may be NULL. */
ferry_result route_open(const struct card_kind *kind, int index, enum route route,
                        ferry_device *framework, ferry_device **device);

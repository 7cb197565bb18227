/* Opening a card: the first route between it and the arena that passes the start-up check. */
#pragma once

#include "base/settings.h"
#include "device/cards.h"

const char *route_name(enum route route);

/* Opens a card that `kind` lists on the import or the bounce route, if that passes. */
ferry_result route_try(const struct card_kind *kind, int index, enum route route,
                       ferry_device **device);

/* Opens a card on the first route between it and the arena that passes the start-up check. */
#pragma once

#include "base/settings.h"
#include "device/card_kind.h"
#include "device/device.h"

/* Imported pages are not pinned. If Linux moves one during a copy, a card with recoverable page
 * faults can have its engine reset, which no start-up check would show. So on such a card, the
 * import route is taken only if FERRY_ROUTE, which is `wanted`, forces it. */
bool route_is_avoided(const struct card *card, enum route route, enum route wanted);
#define IMPORT_ADVICE                                                                              \
    "recoverable page faults are on (the import route needs NEOReadDebugKeys=1 "                   \
    "NEO_EnableRecoverablePageFaults=0, which `ferry run` sets)"

struct route_request {
    const struct card_kind *kind; /* NULL if only the framework knows the card */
    int index;
    enum route wanted;
    ferry_device *framework; /* may be NULL */
    const char *identity;    /* with a framework, the UUID or PCI address that replaces `index` */
};

/* Opens the card on the first allowed route that passes the start-up check. */
ferry_result route_open(struct route_request request, ferry_device **device);

/* Opens card `index` on exactly this route, import or bounce, if that passes the start-up check. */
ferry_result route_try(const struct card_kind *kind, int index, enum route route,
                       ferry_device **device);

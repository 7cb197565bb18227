#include "net/ports.h"

#include "base/settings.h"

#include <errno.h>

static ferry_result read_range(int *first, int *last) {
    uint64_t range;
    TRY(setting_read(SETTING_PORTS, &range));
    *first = (int)(range >> PORT_RANGE_SHIFT);
    *last = (uint16_t)range;
    return FERRY_OK;
}

ferry_result ports_find_free(bool (*try_port)(void *context, int port), void *context) {
    int first, last;
    TRY(read_range(&first, &last));
    for (int port = first ? first + 1 : 0; port <= last; port++) {
        if (try_port(context, port))
            return FERRY_OK;
        if (errno != EADDRINUSE || !first)
            return fail_system("cannot listen for other hosts");
    }
    return fail(FERRY_SYSTEM_ERROR,
                "cannot listen for other hosts, as all ports from %d to %d are in use; widen %s",
                first, last, setting_name(SETTING_PORTS));
}

ferry_result ports_set_aside(int *port) {
    return read_range(port, &(int){0});
}

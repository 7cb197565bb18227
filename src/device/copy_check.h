/* The start-up check: a driver's success codes are not believed until data has made the trip. */
#pragma once

#include "device/device.h"

struct copy_check {
    ferry_device *device; /* whose copies are on trial */
    /* Writes what the device reads, and reads what it writes, so that two faults cannot cancel out.
     * NULL leaves that to the device too. */
    ferry_device *reference;
    ferry_device *allocator;
    bool unpinned; /* to try a relay's bounce buffer */
};

/* After FERRY_TIMEOUT the copies may yet run, so the memory stays, and so must the devices. */
ferry_result check_copies(struct copy_check check);

/* The longest that any one wait of a start-up check lasts. */
ferry_result check_timeout(int64_t *timeout);

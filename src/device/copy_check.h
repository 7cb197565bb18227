/* The start-up check of a route. It moves real data, because a driver may report success for a copy
 * that went wrong. */
#pragma once

#include "device/device.h"

struct copy_check {
    ferry_device *device; /* whose copies are checked */
    /* The reference device writes what `device` reads, and reads what it writes, so that two faults
     * cannot cancel out. If it is NULL, `device` does that too. */
    ferry_device *reference;
    ferry_device *allocator;
    bool unpinned; /* to check the staging layer's bounce buffer */
};

/* After FERRY_TIMEOUT the copies may still run, so their memory is kept, and the caller must not
 * release the devices. */
ferry_result check_copies(struct copy_check check);

/* Gives the longest time that any one wait of a start-up check may last. */
ferry_result check_timeout(int64_t *timeout);

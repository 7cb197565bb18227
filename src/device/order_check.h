/* The start-up check of stream order. */
#pragma once

#include "device/device.h"

/* Gives the device CAPABILITY_STREAM_ORDER if its table has the functions and they work. If they
 * are there but fail, it logs why. `allocator` provides the memory on the card; if it has no
 * memory_allocate, the check makes no copies. `label` names the device in the log. */
void check_stream_order(ferry_device *device, ferry_device *allocator, const char *label);

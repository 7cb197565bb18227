/* The start-up check of Ferry's kernels. */
#pragma once

#include "device/device.h"

/* Gives the device CAPABILITY_KERNELS if it has stream order and kernels, and they work. If they
 * are there but fail, it logs why. `label` names the device in the log. */
void check_kernels(ferry_device *device, const char *label);

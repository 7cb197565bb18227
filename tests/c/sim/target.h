/* The target for the software device. It comes before the kernels' source, as ptx.h does. */
#pragma once

#include "check.h"
#include "lanes.h"
#include "memory.h"

/* The CPU faults on a pointer that was not the device's, as that gets the bit. */
#define DEVICE(type, address) ((type *)((address) ^ DEVICE_BIT))

/* The faults that a test has switched on, and the count of handles. All cards share them. */
#pragma once

#include "ferry.h"

#include <stdatomic.h>

extern struct sim_faults {
    atomic_bool broken, refuses_pins, copies_may_race;
    atomic_int copies_until_flip[FERRY_ON_DEVICE + 1];
    atomic_int units_until_flip;
    atomic_int running_launches;
    atomic_int handles;
} sim;

/* Every call of the driver begins here. Returns why the call fails, or NULL. */
const char *enter_driver(void);

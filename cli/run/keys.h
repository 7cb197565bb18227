/* Turning off the Intel driver's mirror of device memory in host RAM. */
#pragma once

#include "machine/machine.h"

/* The discrete Intel cards that this process's masks leave visible. Two make a mirror. */
int count_visible_intel_cards(const struct machine *machine);

/* With two or more discrete Intel cards, sets the keys that the user has not, and says so. */
void keys_set(const struct machine *machine);

/* A file in the working directory that the driver reads in place of the environment, or NULL. */
const char *intel_config_file(void);

/* Sets the debug keys of Intel's driver, and warns of what defeats them. */
#pragma once

#include "machine/machine.h"

/* Counts the discrete Intel cards that this process's masks leave visible. The mirror needs two. */
int count_visible_intel_cards(const struct machine *machine);

/* Sets the keys that the user has not, and says so: any discrete Intel card gets its page faults
 * turned off, and two or more get the cure for the mirror. FERRY_CURE=off sets nothing. */
void keys_set(const struct machine *machine, const struct settings *settings);

void warn_of_denied_peer_access(void);

/* A file in the working directory that the driver reads in place of the environment, or NULL. */
const char *intel_config_file(void);

/* The debug keys of Intel's driver. */
#pragma once

#include "guards.h"

/* Gives a key's value under the spelling that takes precedence, or -1. */
long debug_key(const char *name);

/* Follows the releases that offer shared system memory on Arc, which they do only with page faults
 * on. */
bool offers_shared_system_memory(void);
bool has_page_faults(void);

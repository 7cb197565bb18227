/* The debug keys of Intel's driver. */
#pragma once

#include "guards.h"

/* Its value under the spelling that comes first, or -1. */
long debug_key(const char *name);

/* As in releases that offer shared system memory on Arc, which they do only with page faults. */
bool offers_shared_system_memory(void);
bool has_page_faults(void);

/* The linker routes the library's requests for memory, descriptors and threads through here. */
#pragma once

#include <stdbool.h>

/* Makes the nth request from now on fail, or with 0 none. A place in the code is counted only the
 * first few times that it asks. */
void scarcity_fail_request(int nth);
bool scarcity_has_struck(void);

/* Returns how many blocks the library has allocated and not freed. */
long scarcity_live_blocks(void);

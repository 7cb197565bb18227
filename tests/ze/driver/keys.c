#include "keys.h"

#include <stdio.h>

/* The real driver ignores a debug key unless it is told to read them. */
long debug_key(const char *name) {
    static const char *const prefixes[] = {"NEO_L0_", "NEO_", ""};
    if (!number_from_environment("NEOReadDebugKeys", 0))
        return -1;
    long value = -1;
    for (size_t i = LENGTH(prefixes); i-- > 0;) {
        char variable[64];
        snprintf(variable, sizeof variable, "%s%s", prefixes[i], name);
        value = number_from_environment(variable, value);
    }
    return value;
}

bool offers_shared_system_memory(void) {
    return number_from_environment("SOFTZE_PAGE_FAULTS", 0) &&
           debug_key("EnableRecoverablePageFaults") != 0 &&
           debug_key("EnableSharedSystemUsmSupport") != 0;
}

bool has_page_faults(void) {
    return offers_shared_system_memory() || debug_key("EnableRecoverablePageFaults") > 0;
}

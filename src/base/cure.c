#include "base/cure.h"

#include "base/numbers.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

const struct cure_variable cure_variables[CURE_VARIABLE_COUNT] = {
    [CURE_READ_KEYS] = {"NEOReadDebugKeys", "1"},
    [CURE_PAGE_FAULTS] = {"NEO_EnableRecoverablePageFaults", "0"},
    [CURE_DEFER_BACKING] = {"EnableDeferBacking", "0"},
    [CURE_PEER_ACCESS] = {"ForceZeDeviceCanAccessPerReturnValue", "0"}, /* the driver's spelling */
};

/* The prefixes that a key's name may have, in the driver's order of precedence. NEOReadDebugKeys
 * takes none. */
static const char *const prefixes[CURE_SPELLINGS] = {"NEO_L0_", "NEO_", ""};

const char *cure_spell(size_t prefix, int variable, char name[CURE_NAME_BYTES]) {
    const char *key = cure_variables[variable].name;
    if (strncmp(key, "NEO_", strlen("NEO_")) == 0)
        key += strlen("NEO_");
    snprintf(name, CURE_NAME_BYTES, "%s%s", variable == CURE_READ_KEYS ? "" : prefixes[prefix],
             key);
    return name;
}

const char *cure_current_value(int variable) {
    char name[CURE_NAME_BYTES];
    const char *value = NULL;
    for (size_t i = 0; i < COUNT_OF(prefixes) && !value; i++)
        value = getenv(cure_spell(i, variable, name));
    return value;
}

bool cure_has(int variable) {
    const char *value = cure_current_value(variable);
    return value && (strtoll(value, NULL, 10) != 0) == (variable == CURE_READ_KEYS);
}

bool cure_is_active(void) {
    return cure_has(CURE_READ_KEYS) && (cure_has(CURE_DEFER_BACKING) || cure_has(CURE_PEER_ACCESS));
}

bool cure_denies_peer_access(void) {
    return cure_has(CURE_READ_KEYS) && cure_has(CURE_PEER_ACCESS);
}

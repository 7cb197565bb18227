#include "apply_cure.h"

#include <stdlib.h>

bool cure_set(int variable) {
    const struct cure_variable *key = &cure_variables[variable];
    return !cure_current_value(variable) && setenv(key->name, key->value, false) == 0;
}

void cure_unset(void) {
    char name[CURE_NAME_BYTES];
    for (int variable = CURE_DEFER_BACKING; variable <= CURE_PEER_ACCESS; variable++)
        for (size_t i = 0; i < CURE_SPELLINGS; i++)
            unsetenv(cure_spell(i, variable, name));
}

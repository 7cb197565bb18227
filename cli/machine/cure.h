/* The variables that stop Intel's driver from mirroring device memory in host RAM. */
#pragma once

#include "ferry.h"

/* The driver reads the other two only if the first is set. */
enum { CURE_READ_KEYS, CURE_DEFER_BACKING, CURE_PEER_ACCESS, CURE_VARIABLE_COUNT };

struct cure_variable {
    const char *name, *value;
};

extern const struct cure_variable cure_variables[CURE_VARIABLE_COUNT];

/* The value that the driver would read, which may come from a name with NEO_ in front; or NULL. */
const char *cure_current_value(int variable);
/* Whether that value is the cure's. */
bool cure_has(int variable);
/* The keys are read, and at least one of them stops the mirror. */
bool cure_is_active(void);
/* Removes every spelling of the two keys. The switch stays, as other keys may need it. */
void cure_unset(void);

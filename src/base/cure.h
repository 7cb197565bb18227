/* The debug keys of Intel's driver that Ferry sets, or has to know about. */
#pragma once

#include "ferry.h"

enum {
    CURE_READ_KEYS,     /* without it, the driver reads none of the others */
    CURE_PAGE_FAULTS,   /* turns recoverable page faults off, for the import route */
    CURE_DEFER_BACKING, /* stops the mirror of device memory in host RAM */
    CURE_PEER_ACCESS,   /* also stops the mirror, but is unsafe: see cure_denies_peer_access */
    CURE_VARIABLE_COUNT
};

struct cure_variable {
    const char *name, *value;
};

extern const struct cure_variable cure_variables[CURE_VARIABLE_COUNT];

enum { CURE_SPELLINGS = 3, CURE_NAME_BYTES = 64 };
/* Writes one of the names under which the driver reads the variable, and returns it. */
const char *cure_spell(size_t prefix, int variable, char name[CURE_NAME_BYTES]);
/* The value that the driver would read, which may come from a name with NEO_ in front; or NULL. */
const char *cure_current_value(int variable);
/* Whether the variable's current value has the effect that the cure wants. */
bool cure_has(int variable);
/* Whether the driver reads the keys, and at least one of them stops the mirror. */
bool cure_is_active(void);
/* Whether the keys make the cards report no peer access. PyTorch then copies between cards through
 * a CPU tensor, which a non-blocking copy reads and frees before it has been filled. */
bool cure_denies_peer_access(void);

/* Variables that begin with FERRY_ and are no setting. */
#pragma once

#include "base/text.h"

enum { VARIABLE_NAME_BYTES = 128 };

struct misspelling {
    char name[VARIABLE_NAME_BYTES];
    const char *nearest;
    size_t position; /* in the environment */
};

/* Begin with a zeroed one. */
bool next_misspelling(struct misspelling *found);

/* What FERRY_WARNED must be, so that the processes below this one do not warn again. */
struct text list_misspellings(void);

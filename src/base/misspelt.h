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

/* Once a process, and not of those in FERRY_WARNED. Rank 0 speaks for the others,
 * whose environment is nearly always the same; -1 stands for a process that is no rank. */
void warn_of_misspellings(int rank);

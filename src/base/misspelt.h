/* Finds environment variables that begin with FERRY_ but are not settings. */
#pragma once

#include "base/text.h"

enum { VARIABLE_NAME_BYTES = 128 };

struct misspelling {
    char name[VARIABLE_NAME_BYTES];
    const char *nearest;
    size_t position; /* in the environment */
};

/* Finds the next such variable, or returns false. Zero `found` before the first call. */
bool next_misspelling(struct misspelling *found);

/* Returns the value for FERRY_WARNED that keeps child processes from warning again. */
struct text list_misspellings(void);

/* Warns, once a process, of each such variable that FERRY_WARNED does not list. Only rank 0 warns,
 * as the other ranks nearly always have the same environment. Pass -1 in a process that is not a
 * rank. */
void warn_of_misspellings(int rank);

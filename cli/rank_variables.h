/* The numbers that a launcher gives its ranks in the environment. */
#pragma once

#include <stdbool.h>

/* -1 if `text` is NULL or no rank. */
int read_rank(const char *text);
/* From the variables that launchers set; -1 if there is none. */
int find_local_rank(void);

void set_number(const char *name, int value, bool overwrite);

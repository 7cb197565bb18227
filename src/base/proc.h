/* How another process was started, from /proc. */
#pragma once

#include "base/error.h"

/* Strings that each end in a NUL, one after another. */
struct string_list {
    char *bytes;
    size_t length;
};

/* Reads "cmdline" or "environ". The caller frees `bytes`, also if this gives false. */
bool proc_read_list(int pid, const char *file, struct string_list *list);
bool string_list_has(struct string_list list, const char *wanted);

/* Whether the environment that the process began with gives the variable that value. */
bool proc_began_with(int pid, const char *variable, int value);
/* 0 if it is unknown, or outside this PID namespace. */
int proc_parent(int pid);
/* False if /proc is missing, or numbers processes as another PID namespace does. */
bool proc_is_usable(void);

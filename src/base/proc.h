/* Reads from /proc how another process was started. */
#pragma once

#include "base/error.h"

/* Strings that each end in a NUL, one after another. */
struct string_list {
    char *bytes;
    size_t length;
};

/* Reads "cmdline" or "environ". The caller frees `bytes`, even if this returns false. */
bool proc_read_list(int pid, const char *file, struct string_list *list);
bool string_list_has(struct string_list list, const char *wanted);

/* Returns true if the process started with `variable` set to `value`. */
bool proc_began_with(int pid, const char *variable, int value);
/* Returns the parent's pid, or 0 if it is unknown or outside this PID namespace. */
int proc_parent(int pid);
/* Returns false if /proc is missing, or belongs to another PID namespace. */
bool proc_is_usable(void);

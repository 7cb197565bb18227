/* Files of this machine, or of a snapshot of one. A snapshot may hold anything: no link leads out
 * of it, only regular files are opened, and what cannot be read is simply absent. */
#pragma once

#include "base/error.h"

#include <limits.h>
#include <sys/types.h>

enum { ROOT_PATH_BYTES = 512 };

struct root {
    bool is_live;
    char directory[PATH_MAX]; /* empty if live */
};

/* A NULL `directory` means this machine. Fails if it is not a directory that can be entered. */
ferry_result root_open(struct root *root, const char *directory);

/* Gives false if the joined path does not fit. */
bool path_join(char path[ROOT_PATH_BYTES], const char *directory, const char *name);

/* Below, `directory` is absolute within the root, and `name` may have several parts. */

/* Resolves a path through every link. Gives the file's type, such as S_IFDIR, or 0 if nothing is
 * there. */
mode_t root_resolve(const struct root *root, const char *directory, const char *name,
                    char resolved[ROOT_PATH_BYTES]);
/* Whether the entry exists. A dangling link counts. */
bool root_has(const struct root *root, const char *directory, const char *name);
/* The last part of a link's target, which need not exist. Empty if it is not a link. */
void root_link_name(const struct root *root, const char *directory, const char *name, char *target,
                    size_t capacity);
/* Reads at most `capacity` - 1 bytes of a file and adds a NUL. Gives their number. */
size_t root_read(const struct root *root, const char *directory, const char *name, char *content,
                 size_t capacity);
/* Visits a directory's entries in no particular order, except hidden ones. Gives false if it cannot
 * be listed. */
bool root_list(const struct root *root, const char *directory,
               void (*visit)(const char *directory, const char *name, void *context),
               void *context);

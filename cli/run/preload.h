/* Finds the libraries that come with the command, and puts them in the job's LD_PRELOAD. */
#pragma once

#include "base/error.h"

#include <limits.h>

/* Finds the first of `places`, which end with NULL. Each is a pattern for glob(), from the
 * command's own folder. The message of a failure says that `user` needs the last of them. */
ferry_result preload_find(const char *user, const char *const places[], char path[PATH_MAX]);

/* Fails if the loader's lists cannot hold the path. */
ferry_result preload_check(const char *user, const char *path);

/* Adds the library at the end, since a sanitizer or an allocator of the user's must stay first. If
 * its path has a space, the loader looks for the file's name, so no other library may have that. */
ferry_result preload_add(const char *path);

/* Removes the entries of LD_PRELOAD for which `is_unwanted` is true. */
ferry_result preload_remove(bool (*is_unwanted)(const char *entry));

/* Removes the folder that preload_add has put in LD_LIBRARY_PATH for `path`, if there is one. */
ferry_result preload_remove_folder_of(const char *path);

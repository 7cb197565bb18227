/* Reading the structs of ferry.h that start with their size. The caller may have been compiled
 * against an older or a newer header. */
#pragma once

#include "base/error.h"

/* The size of `type` in the version whose last member is `member`. */
#define SIZE_THROUGH(type, member) (offsetof(type, member) + sizeof(((type *)NULL)->member))

/* Copies the caller's struct, and zeros the members that it lacks. Refuses a struct that is smaller
 * than `oldest_size`, or that sets a member which this version does not know. `call` and `name` are
 * for the error. */
ferry_result sized_copy(void *copy, size_t size, size_t oldest_size, const void *given,
                        const char *call, const char *name);

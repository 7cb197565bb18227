#include "base/sized.h"

#include "base/numbers.h"

#include <string.h>

/* A larger `size` member is taken to be uninitialised, so that it cannot cause a wild read. */
enum { MAX_STRUCT_BYTES = 1024 };

ferry_result sized_copy(void *copy, size_t size, size_t oldest_size, const void *given,
                        const char *call, const char *name) {
    size_t given_size = *(const size_t *)given;
    if (given_size < oldest_size || given_size > MAX_STRUCT_BYTES || given_size % sizeof(size_t))
        return fail(FERRY_INVALID_ARGUMENT,
                    "ferry_%s: %s->size is %zu; it must be sizeof(ferry_%s)", call, name,
                    given_size, name);
    for (size_t at = size; at < given_size; at++)
        if (((const char *)given)[at])
            return fail(FERRY_UNSUPPORTED,
                        "ferry_%s: %s sets a member that Ferry " FERRY_VERSION
                        " does not have, at byte %zu; the program needs a newer library",
                        call, name, at);
    memset(copy, 0, size);
    memcpy(copy, given, MIN(size, given_size));
    *(size_t *)copy = size;
    return FERRY_OK;
}

/* Where a payload's entries lie. The root's reply takes as many messages as the entries fill. */
#pragma once

#include "bootstrap/bootstrap.h"

static inline char *payload_entry(struct payload payload, int rank) {
    return (char *)payload.entries + (size_t)rank * payload.entry_bytes;
}

/* Returns how many bytes of the entries go in the reply's message that starts at `offset`. */
static inline size_t payload_bytes_from(struct payload payload, int size, size_t offset) {
    return window_bytes((size_t)size * payload.entry_bytes, offset, MESSAGE_BYTES);
}

/* The memory behind buffers: a range of `owner`'s, and its twin in pinned host memory. On CUDA it
 * is used again and not freed, as pinning is slow, and see frees_must_wait. */
#pragma once

#include <stddef.h>
#include <stdint.h>

struct twin {
    uint32_t *at, *host; /* the same on the CPU */
};

struct twin twin_take(size_t bytes);
void twin_give_back(struct twin twin, size_t bytes);
/* Frees the twins that this thread has kept. */
void twins_release(void);

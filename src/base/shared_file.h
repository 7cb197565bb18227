/* Sparse files in memory, which end with their last user. */
#pragma once

#include "base/error.h"

/* Nobody can resize it, and `mode` limits who can open it through /proc. `what` is for errors. */
ferry_result shared_file_create(const char *name, const char *what, size_t bytes, int mode,
                                int *fd);
/* Neither a forked child nor a core dump gets the mapping. */
ferry_result shared_file_map(int fd, const char *what, size_t bytes, void **base);
/* Both at once, for memory of the arena's kind that no other process needs. munmap frees it. */
ferry_result shared_memory_create(const char *name, const char *what, size_t bytes, void **base);

/* What `ulimit -f` allows. To go beyond it would end the process. */
uint64_t most_file_bytes(void);

/* Sparse files in memory, which the kernel frees when their last user ends. */
#pragma once

#include "base/error.h"

/* Creates a memfd that nobody can resize. `mode` limits who can open it through /proc, and `what`
 * names it in errors. */
ferry_result shared_file_create(const char *name, const char *what, size_t bytes, int mode,
                                int *fd);
/* Maps the file. Neither a forked child nor a core dump gets the mapping. */
ferry_result shared_file_map(int fd, const char *what, size_t bytes, void **base);
/* Creates and maps a file that no other process needs. munmap frees it. */
ferry_result shared_memory_create(const char *name, const char *what, size_t bytes, void **base);

/* Returns the file size that `ulimit -f` allows. Exceeding it would kill the process with
 * SIGXFSZ. */
uint64_t most_file_bytes(void);

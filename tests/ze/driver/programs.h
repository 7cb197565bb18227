/* Ferry's kernels, compiled for the CPU. The driver runs these in place of a module's SPIR-V. */
#pragma once

#include <stddef.h>

struct kernel_scratch;

struct program {
    const char *name;
    size_t argument_bytes;
    void (*entry)(const void *argument, struct kernel_scratch *scratch);
};

/* The list ends with an empty entry. */
extern const struct program programs[];

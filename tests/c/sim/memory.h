/* The software device's own memory, and the host memory that it may reach. The functions that take
 * a `card` are entries of its tables. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Device pointers have this bit set, so that the CPU faults on them. */
#define DEVICE_BIT (UINT64_C(1) << 62)

struct pinned_range {
    uintptr_t begin, end;
};

/* Returns the pinned range that holds the address, and ends the test if there is none. */
struct pinned_range sim_pinned_range(const void *address);
/* Returns the CPU's pointer, and ends the test if the memory is not of that kind. */
void *sim_resolve(const void *pointer, bool on_device);

const char *sim_pin(void *card, void *host, size_t bytes);
void sim_unpin(void *card, void *host);
const char *sim_memory_allocate(void *card, size_t bytes, void **memory);
void sim_memory_free(void *card, void *memory);
const char *sim_host_allocate(void *card, size_t bytes, void **memory);
void sim_host_free(void *card, void *memory);

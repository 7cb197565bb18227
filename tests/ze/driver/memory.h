/* The ranges of addresses that the driver knows. */
#pragma once

#include "cards.h"

struct region {
    struct object object;
    const struct driver *driver;
    /* NULL for host memory. */
    struct card *card;
    char *address;
    size_t bytes;
    /* Where the bytes really are. */
    char *backing;
    struct object *physical_block;
    char *mirror;
    /* For STALE_BYTES: a copy of each byte, then a flag for each that has been read. */
    char *cache;
};

/* Maps pages that take no memory until they are written. */
char *map_pages(size_t bytes);
/* Device addresses lie in the kernel's half of the address space, like real ones, so that the CPU
 * faults on them. */
char *new_device_address(size_t bytes, size_t alignment);
bool is_device_address(const void *address);
ze_result_t take_card_memory(struct card *card, size_t bytes);

struct region *region_create(enum kind kind, struct object *owner, struct region region);
/* Destroying a region that queued work uses is a violation. */
void region_destroy(struct region *region);
struct region *region_at(enum kind kind, const struct driver *driver, const void *address);
/* The allocation, mapping or import that holds the address, or NULL. */
struct region *memory_at(const struct driver *driver, const void *address);
size_t bytes_from(const struct region *region, const void *address);

ze_result_t import_pointer(ze_driver_handle_t driver, void *address, size_t bytes);
ze_result_t release_import(ze_driver_handle_t driver, void *address);

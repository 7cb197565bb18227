/* The ranges of addresses that the driver knows. */
#pragma once

#include "cards.h"

#define HOST_PAGE (4 * KIB)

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
    /* External memory serves only the first card of its context. */
    const struct card *only_card;
    /* The program's own mapping, whose pages Linux may move. */
    bool is_movable;
    bool is_exportable;
    int descriptor;
    /* For each card, the latest launch that has touched it. */
    struct ticket last_launches[MAX_CARDS];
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
/* Reports a violation unless the card may use the region. */
void require_reachable(const struct region *region, const struct card *card, const char *user);
size_t bytes_from(const struct region *region, const void *address);

/* Gives the region its address if the extensions ask for external memory. */
ze_result_t open_external(const struct context *context, const void *extensions,
                          struct region *region);
ze_result_t export_file(const struct region *region, ze_external_memory_export_fd_t *wanted);
/* Gives back the pages of an allocation, external or not. */
void release_backing(const struct region *region);

ze_result_t import_pointer(ze_driver_handle_t driver, void *address, size_t bytes);
ze_result_t release_import(ze_driver_handle_t driver, void *address);

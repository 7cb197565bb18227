#include "faults.h"
#include "memory.h"

#include <sys/mman.h>

#define FIRST_DEVICE_ADDRESS UINT64_C(0xffff900000000000)

char *map_pages(size_t bytes) {
    void *pages = mmap(NULL, bytes, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    REQUIRE(pages != MAP_FAILED, "cannot map %zu bytes", bytes);
    return pages;
}

/* Addresses are never used twice and never adjoin, so that a stray copy hits nothing. */
char *new_device_address(size_t bytes, size_t alignment) {
    static uintptr_t next = FIRST_DEVICE_ADDRESS;
    uintptr_t address = (next + alignment - 1) / alignment * alignment;
    next = address + bytes + 1;
    return (char *)address;
}

bool is_device_address(const void *address) {
    return (uintptr_t)address >= FIRST_DEVICE_ADDRESS;
}

ze_result_t take_card_memory(struct card *card, size_t bytes) {
    if (bytes == 0 || bytes > LARGEST_ALLOCATION)
        return ZE_RESULT_ERROR_UNSUPPORTED_SIZE;
    TRY(take_resources(ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY));
    if (bytes > CARD_BYTES - card->allocated)
        return ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY;
    card->allocated += bytes;
    return ZE_RESULT_SUCCESS;
}

struct region *region_create(enum kind kind, struct object *owner, struct region region) {
    struct region *created = object_create(kind, sizeof *created, owner);
    region.object = created->object;
    *created = region;
    return created;
}

static bool is_in_a_running_kernel(const struct region *region) {
    for (size_t i = 0; i < MAX_CARDS; i++)
        if (!has_passed(region->last_launches[i]))
            return !has_fired(LOST);
    return false;
}

void region_destroy(struct region *region) {
    if (card_was_reset())
        finish_running_work();
    deliver_all_late_bytes();
    REQUIRE(!queued_work_touches(region->address, region->bytes) && !is_in_a_running_kernel(region),
            "%s given back while queued work uses it", kind_name(region->object.kind));
    if (region->mirror)
        munmap(region->mirror, region->bytes);
    if (region->cache)
        munmap(region->cache, 2 * region->bytes);
    object_destroy(&region->object);
}

struct region *region_at(enum kind kind, const struct driver *driver, const void *address) {
    for (struct object *object = objects_of(kind); object; object = object->next) {
        struct region *region = (struct region *)object;
        if (region->driver == driver &&
            (uintptr_t)address - (uintptr_t)region->address < region->bytes)
            return region;
    }
    return NULL;
}

struct region *memory_at(const struct driver *driver, const void *address) {
    bool on_card = is_device_address(address);
    struct region *region =
        region_at(on_card ? DEVICE_ALLOCATION : HOST_ALLOCATION, driver, address);
    return region ? region : region_at(on_card ? MAPPING : IMPORT, driver, address);
}

void require_reachable(const struct region *region, const struct card *card, const char *user) {
    REQUIRE(!region->card || region->card == card, "peer access: %s touches another card's memory",
            user);
    REQUIRE(!region->only_card || region->only_card == card,
            "%s touches external memory that serves only the first card of its context", user);
}

size_t bytes_from(const struct region *region, const void *address) {
    return region->bytes - ((uintptr_t)address - (uintptr_t)region->address);
}

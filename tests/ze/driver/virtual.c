/* Reserved ranges, and the physical blocks that are mapped into them. */
#include "faults.h"
#include "memory.h"

#include <sys/mman.h>

#define SMALL_PAGE (64 * KIB)
#define LARGE_PAGE (2 * MIB)

struct physical_block {
    struct object object;
    struct card *card;
    char *backing;
    size_t bytes;
};

static size_t page_for(size_t bytes) {
    return bytes >= LARGE_PAGE ? LARGE_PAGE : SMALL_PAGE;
}

static ze_result_t query_page_size(ze_context_handle_t context, ze_device_handle_t card,
                                   size_t bytes, size_t *page) {
    LOCK_UNTIL_RETURN();
    card_in(object_from(context, CONTEXT), card);
    *page = page_for(bytes);
    return ZE_RESULT_SUCCESS;
}

static ze_result_t reserve(ze_context_handle_t context_handle, const void *hint, size_t bytes,
                           void **address) {
    LOCK_UNTIL_RETURN();
    struct context *context = object_from(context_handle, CONTEXT);
    if (bytes % page_for(bytes))
        return ZE_RESULT_ERROR_UNSUPPORTED_SIZE;
    TRY(take_resources(ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY));
    *address = new_device_address(bytes, LARGE_PAGE);
    region_create(RESERVATION, &context->object,
                  (struct region){.driver = context->driver, .address = *address, .bytes = bytes});
    return ZE_RESULT_SUCCESS;
}

static ze_result_t free_reservation(ze_context_handle_t handle, const void *address, size_t bytes) {
    LOCK_UNTIL_RETURN();
    const struct context *context = object_from(handle, CONTEXT);
    struct region *reservation = region_at(RESERVATION, context->driver, address);
    REQUIRE(reservation && reservation->address == address && reservation->bytes == bytes,
            "%zu bytes at %p were freed but are no reservation", bytes, address);
    region_destroy(reservation);
    return card_status();
}

static ze_result_t create_block(ze_context_handle_t context_handle, ze_device_handle_t card_handle,
                                ze_physical_mem_desc_t *wanted, ze_physical_mem_handle_t *handle) {
    LOCK_UNTIL_RETURN();
    struct context *context = object_from(context_handle, CONTEXT);
    struct card *card = card_in(context, card_handle);
    REQUIRE_STYPE(wanted, PHYSICAL_MEM_DESC);
    if (wanted->size % page_for(wanted->size))
        return ZE_RESULT_ERROR_UNSUPPORTED_SIZE;
    TRY(take_card_memory(card, wanted->size));
    struct physical_block *block = object_create(PHYSICAL_BLOCK, sizeof *block, &context->object);
    block->card = card;
    block->bytes = wanted->size;
    /* The spare page keeps this block's backing from adjoining another's. */
    block->backing = map_pages(block->bytes + SMALL_PAGE);
    *handle = (ze_physical_mem_handle_t)block;
    return ZE_RESULT_SUCCESS;
}

static ze_result_t destroy_block(ze_context_handle_t context, ze_physical_mem_handle_t handle) {
    LOCK_UNTIL_RETURN();
    object_from(context, CONTEXT);
    struct physical_block *block = object_from(handle, PHYSICAL_BLOCK);
    REQUIRE(block->object.dependants == 0, "physical block destroyed while it is mapped");
    object_destroy(&block->object);
    munmap(block->backing, block->bytes + SMALL_PAGE);
    block->card->allocated -= block->bytes;
    return card_status();
}

static ze_result_t map(ze_context_handle_t context_handle, const void *address, size_t bytes,
                       ze_physical_mem_handle_t block_handle, size_t offset,
                       ze_memory_access_attribute_t access) {
    LOCK_UNTIL_RETURN();
    const struct context *context = object_from(context_handle, CONTEXT);
    struct physical_block *block = object_from(block_handle, PHYSICAL_BLOCK);
    struct region *reservation = region_at(RESERVATION, context->driver, address);
    if (((uintptr_t)address | bytes | offset) % SMALL_PAGE)
        return ZE_RESULT_ERROR_UNSUPPORTED_ALIGNMENT;
    if (!reservation || bytes > bytes_from(reservation, address) || offset + bytes > block->bytes)
        return ZE_RESULT_ERROR_INVALID_ARGUMENT;
    for (size_t at = 0; at < bytes; at += SMALL_PAGE)
        if (region_at(MAPPING, context->driver, (const char *)address + at))
            return ZE_RESULT_ERROR_INVALID_ARGUMENT;
    REQUIRE(access == ZE_MEMORY_ACCESS_ATTRIBUTE_READWRITE,
            "only read-write mappings are imitated");
    TRY(take_resources(ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY));
    block->object.dependants++;
    region_create(MAPPING, &reservation->object,
                  (struct region){.driver = context->driver,
                                  .card = block->card,
                                  .address = (char *)address,
                                  .bytes = bytes,
                                  .backing = block->backing + offset,
                                  .physical_block = &block->object});
    return ZE_RESULT_SUCCESS;
}

static ze_result_t unmap(ze_context_handle_t handle, const void *address, size_t bytes) {
    LOCK_UNTIL_RETURN();
    const struct context *context = object_from(handle, CONTEXT);
    for (size_t done = 0; done < bytes;) {
        const char *next = (const char *)address + done;
        struct region *mapping = region_at(MAPPING, context->driver, next);
        REQUIRE(mapping && mapping->address == next && mapping->bytes <= bytes - done,
                "%p was unmapped but is no whole mapping", (const void *)next);
        region_destroy(mapping);
        mapping->physical_block->dependants--;
        done += mapping->bytes;
    }
    return card_status();
}

ze_result_t zeGetVirtualMemProcAddrTable(ze_api_version_t version,
                                         ze_virtual_mem_dditable_t *table) {
    table->pfnQueryPageSize = query_page_size;
    table->pfnReserve = reserve;
    table->pfnFree = free_reservation;
    table->pfnMap = map;
    table->pfnUnmap = unmap;
    return ZE_RESULT_SUCCESS;
}

ze_result_t zeGetPhysicalMemProcAddrTable(ze_api_version_t version,
                                          ze_physical_mem_dditable_t *table) {
    table->pfnCreate = create_block;
    table->pfnDestroy = destroy_block;
    return ZE_RESULT_SUCCESS;
}

/* Plain host and device memory. As in the real driver, all of a driver's contexts know it. */
#include "faults.h"
#include "memory.h"
#include "peers.h"

#include <sys/mman.h>

#define DEVICE_PAGE (64 * KIB)

static ze_result_t allocate_on_card(ze_context_handle_t context_handle,
                                    const ze_device_mem_alloc_desc_t *wanted, size_t bytes,
                                    size_t alignment, ze_device_handle_t card_handle,
                                    void **address) {
    LOCK_UNTIL_RETURN();
    struct context *context = object_from(context_handle, CONTEXT);
    struct card *card = card_in(context, card_handle);
    REQUIRE_STYPE(wanted, DEVICE_MEM_ALLOC_DESC);
    TRY(take_card_memory(card, bytes));
    *address = new_device_address(bytes, alignment > DEVICE_PAGE ? alignment : DEVICE_PAGE);
    region_create(DEVICE_ALLOCATION, &context->object,
                  (struct region){.driver = context->driver,
                                  .card = card,
                                  .address = *address,
                                  .bytes = bytes,
                                  .backing = map_pages(bytes)});
    return ZE_RESULT_SUCCESS;
}

static char *map_aligned(size_t bytes, size_t alignment) {
    if (alignment <= HOST_PAGE)
        return map_pages(bytes);
    size_t whole_pages = (bytes + HOST_PAGE - 1) / HOST_PAGE * HOST_PAGE;
    char *pages = map_pages(whole_pages + alignment);
    size_t before = -(uintptr_t)pages % alignment;
    if (before)
        munmap(pages, before);
    munmap(pages + before + whole_pages, alignment - before);
    return pages + before;
}

static ze_result_t allocate_on_host(ze_context_handle_t context_handle,
                                    const ze_host_mem_alloc_desc_t *wanted, size_t bytes,
                                    size_t alignment, void **address) {
    LOCK_UNTIL_RETURN();
    struct context *context = object_from(context_handle, CONTEXT);
    REQUIRE_STYPE(wanted, HOST_MEM_ALLOC_DESC);
    if (bytes == 0 || bytes > LARGEST_ALLOCATION)
        return ZE_RESULT_ERROR_UNSUPPORTED_SIZE;
    TRY(take_resources(ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY));
    struct region region = {.driver = context->driver, .bytes = bytes};
    TRY(open_external(context, wanted->pNext, &region));
    if (!region.address)
        region.address = map_aligned(bytes, alignment);
    *address = region.backing = region.address;
    region_create(HOST_ALLOCATION, &context->object, region);
    return ZE_RESULT_SUCCESS;
}

/* SYCL allocates one byte of shared memory to learn the page size. Here it stays in host memory. */
static ze_result_t allocate_shared(ze_context_handle_t context,
                                   const ze_device_mem_alloc_desc_t *on_card,
                                   const ze_host_mem_alloc_desc_t *on_host, size_t bytes,
                                   size_t alignment, ze_device_handle_t card, void **address) {
    REQUIRE_STYPE(on_card, DEVICE_MEM_ALLOC_DESC);
    return allocate_on_host(context, on_host, bytes, alignment, address);
}

static ze_result_t free_memory(ze_context_handle_t context_handle, void *address) {
    LOCK_UNTIL_RETURN();
    struct context *context = object_from(context_handle, CONTEXT);
    enum kind kind = is_device_address(address) ? DEVICE_ALLOCATION : HOST_ALLOCATION;
    struct region *region = region_at(kind, context->driver, address);
    REQUIRE(region && region->address == address && region->object.owner == &context->object,
            "%p was freed but is no allocation of that context", address);
    region_destroy(region);
    release_backing(region);
    if (region->card)
        region->card->allocated -= region->bytes;
    return card_status();
}

/* Indirect access makes every kernel a user of every allocation. */
static bool is_unused(const void *subject) {
    const struct region *region = subject;
    return !region ||
           (!queued_work_touches(region->address, region->bytes) && !is_launch_queued(NULL));
}

static void wait_until_unused(ze_context_handle_t handle, const void *address) {
    LOCK_UNTIL_RETURN();
    const struct context *context = object_from(handle, CONTEXT);
    wait_until(is_unused, memory_at(context->driver, address), UINT64_MAX);
}

static ze_result_t free_by_policy(ze_context_handle_t context,
                                  const ze_memory_free_ext_desc_t *wanted, void *address) {
    REQUIRE_STYPE(wanted, MEMORY_FREE_EXT_DESC);
    REQUIRE(wanted->freePolicy != ZE_DRIVER_MEMORY_FREE_POLICY_EXT_FLAG_DEFER_FREE,
            "deferred frees are not imitated");
    if (wanted->freePolicy == ZE_DRIVER_MEMORY_FREE_POLICY_EXT_FLAG_BLOCKING_FREE)
        wait_until_unused(context, address);
    return free_memory(context, address);
}

/* Finds the allocation for a memory query. Such queries do not see imports. */
static const struct region *allocation_at(ze_context_handle_t handle, const void *address) {
    const struct context *context = object_from(handle, CONTEXT);
    const struct region *region = memory_at(context->driver, address);
    return region && region->object.kind != IMPORT ? region : NULL;
}

static ze_result_t get_properties(ze_context_handle_t context, const void *address,
                                  ze_memory_allocation_properties_t *properties,
                                  ze_device_handle_t *card) {
    LOCK_UNTIL_RETURN();
    REQUIRE_STYPE(properties, MEMORY_ALLOCATION_PROPERTIES);
    const struct region *region = allocation_at(context, address);
    properties->type = ZE_MEMORY_TYPE_UNKNOWN;
    if (!region)
        return ZE_RESULT_SUCCESS;
    properties->type = region->card ? ZE_MEMORY_TYPE_DEVICE : ZE_MEMORY_TYPE_HOST;
    properties->id = (uintptr_t)region;
    properties->pageSize = region->card ? DEVICE_PAGE : HOST_PAGE;
    if (card)
        *card = (ze_device_handle_t)region->card;
    void *file = chained(properties->pNext, ZE_STRUCTURE_TYPE_EXTERNAL_MEMORY_EXPORT_FD);
    return file ? export_file(region, file) : ZE_RESULT_SUCCESS;
}

/* For an address in a virtual range, this gives only one physical block. */
static ze_result_t get_range(ze_context_handle_t context, const void *address, void **base,
                             size_t *bytes) {
    LOCK_UNTIL_RETURN();
    REQUIRE(is_allowed(ALLOW_ADDRESS_RANGE), "a call of zeMemGetAddressRange");
    const struct region *region = allocation_at(context, address);
    if (!region)
        return ZE_RESULT_ERROR_ADDRESS_NOT_FOUND;
    if (base)
        *base = region->address;
    if (bytes)
        *bytes = region->bytes;
    return ZE_RESULT_SUCCESS;
}

ze_result_t zeGetMemProcAddrTable(ze_api_version_t version, ze_mem_dditable_t *table) {
    table->pfnAllocDevice = allocate_on_card;
    table->pfnAllocHost = allocate_on_host;
    table->pfnAllocShared = allocate_shared;
    table->pfnFree = free_memory;
    table->pfnFreeExt = free_by_policy;
    table->pfnGetAllocProperties = get_properties;
    table->pfnGetAddressRange = get_range;
    REFUSE_IPC(table->pfnGetIpcHandle);
    REFUSE_IPC(table->pfnGetIpcHandleWithProperties);
    REFUSE_IPC(table->pfnOpenIpcHandle);
    REFUSE_IPC(table->pfnCloseIpcHandle);
    REFUSE_IPC(table->pfnPutIpcHandle);
    return ZE_RESULT_SUCCESS;
}

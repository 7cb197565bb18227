#include "device/cuda_driver.h"
#include "device/device.h"
#include "device/ze_cards.h"
#include "inspect/inspect.h"

#include <errno.h>
#include <string.h>
#include <sys/mman.h>

#define RANGE_BYTES (SEGMENT_COUNT * SEGMENT_BYTES)

/* One driver's calls for a virtual range. Each returns NULL, or why it failed. */
struct segment_ops {
    const char *(*reserve)(struct segments *segments);
    const char *(*map)(struct segments *segments, int block, char *at);
    const char *(*unmap)(struct segments *segments, int block, char *at);
    const char *(*free)(struct segments *segments);
};

static const char *host_place(char **at, size_t bytes, int protection) {
    *at = mmap(*at, bytes, protection, MAP_PRIVATE | MAP_ANONYMOUS | (*at ? MAP_FIXED : 0), -1, 0);
    return *at == MAP_FAILED ? strerror(errno) : NULL;
}

static const char *host_reserve(struct segments *segments) {
    return host_place(&segments->base, RANGE_BYTES, PROT_NONE);
}

static const char *host_map(struct segments *segments, int block, char *at) {
    (void)segments, (void)block;
    return host_place(&at, SEGMENT_BYTES, PROT_READ | PROT_WRITE);
}

static const char *host_unmap(struct segments *segments, int block, char *at) {
    (void)segments, (void)block;
    return host_place(&at, SEGMENT_BYTES, PROT_NONE);
}

static const char *host_free(struct segments *segments) {
    return munmap(segments->base, RANGE_BYTES) == 0 ? NULL : strerror(errno);
}

static const struct ze_open_card *ze_of(const struct segments *segments) {
    return segments->driver_device->context;
}

static const char *ze_reserve(struct segments *segments) {
    return ZE_CALL(zeVirtualMemReserve, ze_of(segments)->context, NULL, RANGE_BYTES,
                   (void **)&segments->base);
}

static const char *ze_map(struct segments *segments, int block, char *at) {
    const struct ze_open_card *open = ze_of(segments);
    struct ze_physical_mem_desc desc = {L0_STRUCTURE_TYPE_PHYSICAL_MEM_DESC, .size = SEGMENT_BYTES};
    ze_physical_mem memory;
    const char *reason =
        ZE_CALL(zePhysicalMemCreate, open->context, open->card.device, &desc, &memory);
    if (reason)
        return reason;
    segments->blocks[block].ze = memory;
    return ZE_CALL(zeVirtualMemMap, open->context, at, SEGMENT_BYTES, memory, 0,
                   L0_MEMORY_ACCESS_ATTRIBUTE_READWRITE);
}

static const char *ze_unmap(struct segments *segments, int block, char *at) {
    ze_context context = ze_of(segments)->context;
    const char *reason = ZE_CALL(zeVirtualMemUnmap, context, at, SEGMENT_BYTES);
    return reason ? reason : ZE_CALL(zePhysicalMemDestroy, context, segments->blocks[block].ze);
}

static const char *ze_free(struct segments *segments) {
    return ZE_CALL(zeVirtualMemFree, ze_of(segments)->context, segments->base, RANGE_BYTES);
}

/* Makes the card's context current until cuda_free, as the other calls need it. */
static const char *cuda_reserve(struct segments *segments) {
    cu_context context;
    cu_pointer base = 0;
    cu_result result = cu.device_get(&segments->index, segments->index);
    if (result == CU_SUCCESS)
        result = cu.context_retain(&context, segments->index);
    if (result == CU_SUCCESS)
        result = cu.context_push(context);
    if (result == CU_SUCCESS)
        result = cu.range_reserve(&base, RANGE_BYTES, 0, 0, 0);
    segments->base = (char *)base;
    return cuda_reason(result);
}

static const char *cuda_map(struct segments *segments, int block, char *at) {
    struct cu_location card = {CU_LOCATION_DEVICE, segments->index};
    struct cu_allocation_properties properties = {CU_ALLOCATION_PINNED, .location = card};
    cu_block *memory = &segments->blocks[block].cuda;
    cu_result result = cu.block_create(memory, SEGMENT_BYTES, &properties, 0);
    if (result == CU_SUCCESS)
        result = cu.range_map((cu_pointer)at, SEGMENT_BYTES, 0, *memory, 0);
    if (result == CU_SUCCESS)
        result = cu.range_set_access((cu_pointer)at, SEGMENT_BYTES,
                                     &(struct cu_access){card, CU_ACCESS_READ_WRITE}, 1);
    return cuda_reason(result);
}

static const char *cuda_unmap(struct segments *segments, int block, char *at) {
    cu_result result = cu.range_unmap((cu_pointer)at, SEGMENT_BYTES);
    return cuda_reason(result ? result : cu.block_release(segments->blocks[block].cuda));
}

static const char *cuda_free(struct segments *segments) {
    cu_context context;
    cu_result result = cu.range_free((cu_pointer)segments->base, RANGE_BYTES);
    cu.context_pop(&context);
    cu.context_release(segments->index);
    return cuda_reason(result);
}

static ferry_result result_of(const char *action, const char *reason) {
    return reason ? fail(FERRY_DEVICE_ERROR, "cannot %s a virtual range: %s", action, reason)
                  : FERRY_OK;
}

ferry_result segments_reserve(struct segments *segments, enum driver driver, int index) {
    static const struct segment_ops ops[DRIVER_COUNT] = {
        [DRIVER_NONE] = {host_reserve, host_map, host_unmap, host_free},
        [DRIVER_CUDA] = {cuda_reserve, cuda_map, cuda_unmap, cuda_free},
        [DRIVER_ZE] = {ze_reserve, ze_map, ze_unmap, ze_free},
    };
    *segments = (struct segments){.ops = &ops[driver], .index = index};
    if (driver == DRIVER_ZE)
        TRY(ze_kind.open_driver_device(index, &segments->driver_device));
    return result_of("reserve", segments->ops->reserve(segments));
}

ferry_result segments_map(struct segments *segments) {
    for (int i = 0; i < SEGMENT_COUNT; i++)
        TRY(result_of("map", segments->ops->map(segments, i, segments->base + i * SEGMENT_BYTES)));
    return FERRY_OK;
}

ferry_result segments_unmap(struct segments *segments) {
    for (int i = 0; i < SEGMENT_COUNT; i++)
        TRY(result_of("unmap",
                      segments->ops->unmap(segments, i, segments->base + i * SEGMENT_BYTES)));
    return FERRY_OK;
}

ferry_result segments_free(struct segments *segments) {
    TRY(result_of("free", segments->ops->free(segments)));
    ferry_device_release(segments->driver_device);
    return FERRY_OK;
}

/* Host memory that other processes can map too. A memfd stands in for a dma-buf. */
#include "faults.h"
#include "memory.h"

#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#define FILE_NAME "softze-dma-buf"

static char *map_file(int descriptor, size_t bytes) {
    void *pages = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0);
    REQUIRE(pages != MAP_FAILED, "cannot map a dma-buf of %zu bytes", bytes);
    return pages;
}

static ze_result_t create_exportable(const ze_external_memory_export_desc_t *wanted,
                                     struct region *region) {
    if (!(wanted->flags & ZE_EXTERNAL_MEMORY_TYPE_FLAG_DMA_BUF) || fires(NO_DMA_BUF))
        return ZE_RESULT_ERROR_UNSUPPORTED_ENUMERATION;
    int descriptor = memfd_create(FILE_NAME, MFD_CLOEXEC);
    REQUIRE(descriptor >= 0 && ftruncate(descriptor, (off_t)region->bytes) == 0,
            "cannot make a dma-buf of %zu bytes", region->bytes);
    region->address = map_file(descriptor, region->bytes);
    region->is_exportable = true;
    region->descriptor = descriptor;
    return ZE_RESULT_SUCCESS;
}

static bool is_dma_buf(int descriptor) {
    char link[64], target[64] = "";
    snprintf(link, sizeof link, "/proc/self/fd/%d", descriptor);
    return readlink(link, target, sizeof target - 1) > 0 && strstr(target, "memfd:" FILE_NAME);
}

/* As in Intel's driver, the size is the buffer's own, and success closes the descriptor. */
static ze_result_t import_file(const ze_external_memory_import_fd_t *wanted,
                               struct region *region) {
    struct stat file;
    if (wanted->flags != ZE_EXTERNAL_MEMORY_TYPE_FLAG_DMA_BUF)
        return ZE_RESULT_ERROR_UNSUPPORTED_ENUMERATION;
    if (!is_dma_buf(wanted->fd) || fstat(wanted->fd, &file) != 0 || fires(NO_DMA_BUF))
        return ZE_RESULT_ERROR_INVALID_ARGUMENT;
    region->bytes = (size_t)file.st_size;
    region->address =
        fires(PRIVATE_MAILBOX) ? map_pages(region->bytes) : map_file(wanted->fd, region->bytes);
    close(wanted->fd);
    return ZE_RESULT_SUCCESS;
}

static ze_result_t borrow_mapping(const ze_external_memmap_sysmem_ext_desc_t *wanted,
                                  struct region *region) {
    char *address = (char *)wanted->pSystemMemory;
    REQUIRE(((uintptr_t)address | wanted->size) % HOST_PAGE == 0,
            "system memory is mapped that is not whole pages");
    REQUIRE(msync(address, wanted->size, MS_ASYNC) == 0, "%p is no system memory", (void *)address);
    REQUIRE(!region_at(HOST_ALLOCATION, region->driver, address), "system memory is mapped twice");
    if (fires(NO_MEMMAP))
        return ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY;
    region->address = address;
    region->bytes = wanted->size;
    region->is_movable = true;
    return ZE_RESULT_SUCCESS;
}

ze_result_t open_external(const struct context *context, const void *extensions,
                          struct region *region) {
    const void *exported = chained(extensions, ZE_STRUCTURE_TYPE_EXTERNAL_MEMORY_EXPORT_DESC);
    const void *imported = chained(extensions, ZE_STRUCTURE_TYPE_EXTERNAL_MEMORY_IMPORT_FD);
    const void *mapped = chained(extensions, ZE_STRUCTURE_TYPE_EXTERNAL_MEMMAP_SYSMEM_EXT_DESC);
    if (!exported && !imported && !mapped)
        return ZE_RESULT_SUCCESS;
    region->only_card = &context->driver->cards[__builtin_ctz(context->members)];
    return imported ? import_file(imported, region)
           : mapped ? borrow_mapping(mapped, region)
                    : create_exportable(exported, region);
}

/* The descriptor stays the driver's, which closes it when the memory is freed. */
ze_result_t export_file(const struct region *region, ze_external_memory_export_fd_t *wanted) {
    REQUIRE(region->is_exportable, "memory is exported that was not allocated for that");
    if (fires(NO_DMA_BUF))
        return ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY;
    wanted->fd = region->descriptor;
    return ZE_RESULT_SUCCESS;
}

void release_backing(const struct region *region) {
    if (region->is_exportable) {
        REQUIRE(is_dma_buf(region->descriptor), "the descriptor of an export was closed");
        close(region->descriptor);
    }
    if (region->is_movable)
        REQUIRE(msync(region->address, region->bytes, MS_ASYNC) == 0,
                "system memory was unmapped before it was freed");
    else
        munmap(region->backing, region->bytes);
}

#include "device/ze_mailboxes.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

static const char *allocate(ze_context context, const void *extension,
                            struct mailboxes *mailboxes) {
    struct ze_host_mem_alloc_desc desc = {.stype = L0_STRUCTURE_TYPE_HOST_MEM_ALLOC_DESC,
                                          .pNext = extension};
    void *base = NULL;
    const char *reason = ZE_CALL(zeMemAllocHost, context, &desc, mailboxes->bytes, 4 * KIB, &base);
    mailboxes->base = reason ? NULL : base;
    return reason;
}

/* The descriptor stays the driver's. */
static const char *export_dma_buf(ze_context context, struct mailboxes *mailboxes) {
    struct ze_external_memory_export_desc wanted = {L0_STRUCTURE_TYPE_EXTERNAL_MEMORY_EXPORT_DESC,
                                                    NULL, L0_EXTERNAL_MEMORY_TYPE_FLAG_DMA_BUF};
    struct ze_external_memory_export_fd file = {L0_STRUCTURE_TYPE_EXTERNAL_MEMORY_EXPORT_FD, NULL,
                                                L0_EXTERNAL_MEMORY_TYPE_FLAG_DMA_BUF, -1};
    struct ze_memory_allocation_properties properties = {
        .stype = L0_STRUCTURE_TYPE_MEMORY_ALLOCATION_PROPERTIES, .pNext = &file};
    const char *reason = allocate(context, &wanted, mailboxes);
    if (!reason)
        reason = ZE_CALL(zeMemGetAllocProperties, context, mailboxes->base, &properties, NULL);
    if (!reason)
        mailboxes->fd = file.fd;
    return reason || file.fd >= 0 ? reason : "the driver gave no descriptor";
}

/* Intel's driver closes the descriptor twice, so it gets a number that no other thread's new file
 * will have in between. The specification does not say who closes it, so this does if the driver
 * has not. */
static const char *import_dma_buf(ze_context context, struct mailboxes *mailboxes) {
    enum { UNLIKELY_NUMBER = 1000 };
    int moved = fcntl(mailboxes->fd, F_DUPFD_CLOEXEC, MAX(UNLIKELY_NUMBER, 2 * mailboxes->fd));
    if (moved >= 0)
        close(mailboxes->fd);
    struct ze_external_memory_import_fd file = {L0_STRUCTURE_TYPE_EXTERNAL_MEMORY_IMPORT_FD, NULL,
                                                L0_EXTERNAL_MEMORY_TYPE_FLAG_DMA_BUF,
                                                moved >= 0 ? moved : mailboxes->fd};
    struct stat before = {0}, after;
    fstat(file.fd, &before);
    const char *reason = allocate(context, &file, mailboxes);
    if (fstat(file.fd, &after) == 0 && after.st_dev == before.st_dev &&
        after.st_ino == before.st_ino)
        close(file.fd);
    mailboxes->fd = -1;
    return reason;
}

/* A driver that does not know the extension ignores it, and gives memory of its own. */
static const char *map_arena(ze_context context, struct mailboxes *mailboxes) {
    struct ze_external_memmap_sysmem_ext_desc range = {
        L0_STRUCTURE_TYPE_EXTERNAL_MEMMAP_SYSMEM_EXT_DESC, NULL, mailboxes->in_arena,
        mailboxes->bytes};
    const char *reason = allocate(context, &range, mailboxes);
    return reason || mailboxes->base == mailboxes->in_arena ? reason
                                                            : "the driver cannot map memory";
}

const char *ze_mailboxes_open(ze_context context, struct mailboxes *mailboxes) {
    return mailboxes->way == MAILBOX_MEMMAP ? map_arena(context, mailboxes)
           : mailboxes->fd < 0              ? export_dma_buf(context, mailboxes)
                                            : import_dma_buf(context, mailboxes);
}

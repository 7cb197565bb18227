/* Scenarios with host memory that two processes share. */
#include "ranks.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/wait.h>

static const ze_external_memory_export_desc_t as_dma_buf = {
    ZE_STRUCTURE_TYPE_EXTERNAL_MEMORY_EXPORT_DESC, NULL, ZE_EXTERNAL_MEMORY_TYPE_FLAG_DMA_BUF};

static int export_mailboxes(struct sum_mailbox **mailboxes) {
    ZE(allocate_host(rig.context, &as_dma_buf, MAILBOXES_BYTES, mailboxes));
    ze_external_memory_export_fd_t file = {.stype = ZE_STRUCTURE_TYPE_EXTERNAL_MEMORY_EXPORT_FD,
                                           .flags = ZE_EXTERNAL_MEMORY_TYPE_FLAG_DMA_BUF};
    ze_memory_allocation_properties_t properties = {
        .stype = ZE_STRUCTURE_TYPE_MEMORY_ALLOCATION_PROPERTIES, .pNext = &file};
    ZE(zeMemGetAllocProperties(rig.context, *mailboxes, &properties, NULL));
    return file.fd;
}

static ze_result_t import_mailboxes(ze_context_handle_t context, int descriptor,
                                    struct sum_mailbox **mailboxes) {
    ze_external_memory_import_fd_t file = {ZE_STRUCTURE_TYPE_EXTERNAL_MEMORY_IMPORT_FD, NULL,
                                           ZE_EXTERNAL_MEMORY_TYPE_FLAG_DMA_BUF, descriptor};
    return allocate_host(context, &file, MAILBOXES_BYTES, mailboxes);
}

static int create_memfd(void) {
    int descriptor = memfd_create("mailboxes", MFD_CLOEXEC);
    CHECK(descriptor >= 0 && ftruncate(descriptor, (off_t)MAILBOXES_BYTES) == 0);
    return descriptor;
}

static ze_result_t map_mailboxes(ze_context_handle_t context, int descriptor,
                                 struct sum_mailbox **mailboxes) {
    void *pages = mmap(NULL, MAILBOXES_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0);
    CHECK(pages != MAP_FAILED);
    ze_external_memmap_sysmem_ext_desc_t mapping = {
        ZE_STRUCTURE_TYPE_EXTERNAL_MEMMAP_SYSMEM_EXT_DESC, NULL, pages, MAILBOXES_BYTES};
    return allocate_host(context, &mapping, MAILBOXES_BYTES, mailboxes);
}

static void sum_as(int number, struct sum_mailbox *mailboxes) {
    struct rank rank = open_rank((struct sum){number, 2, .mailboxes = mailboxes});
    for (int round = 0; round < 3; round++) {
        start_sum(&rank, round);
        CHECK(has_right_sum(&rank, round));
    }
    close_rank(&rank);
}

/* Rank 1 is a child, which opens the descriptor in a context of its own card. No engine has started
 * yet, so it can use the driver. */
static void sum_with_child(struct sum_mailbox *mailboxes, int descriptor,
                           __typeof__(map_mailboxes) *open_mailboxes) {
    pid_t child = fork();
    if (!child) {
        ze_context_desc_t wanted = {.stype = ZE_STRUCTURE_TYPE_CONTEXT_DESC};
        ze_context_handle_t context;
        ZE(zeContextCreateEx(rig.driver, &wanted, 1, &rig.cards[1], &context));
        ZE(open_mailboxes(context, dup(descriptor), &mailboxes));
        sum_as(1, mailboxes);
        _exit(EXIT_SUCCESS);
    }
    sum_as(0, mailboxes);
    int status;
    CHECK(waitpid(child, &status, 0) == child && status == 0);
    ZE(zeMemFree(rig.context, mailboxes));
}

static void processes_sum_through_a_dma_buf(void) {
    struct sum_mailbox *mailboxes;
    int descriptor = export_mailboxes(&mailboxes);
    sum_with_child(mailboxes, descriptor, import_mailboxes);
}

static void processes_sum_through_a_mapping(void) {
    struct sum_mailbox *mailboxes;
    int descriptor = create_memfd();
    ZE(map_mailboxes(rig.context, descriptor, &mailboxes));
    sum_with_child(mailboxes, descriptor, map_mailboxes);
}

static bool is_open(int descriptor) {
    return fcntl(descriptor, F_GETFD) >= 0;
}

static void the_driver_closes_descriptors(void) {
    struct sum_mailbox *exported, *imported;
    int descriptor = export_mailboxes(&exported), sent = dup(descriptor);
    ZE(import_mailboxes(rig.context, sent, &imported));
    CHECK(!is_open(sent) && is_open(descriptor));
    ZE(zeMemFree(rig.context, exported));
    CHECK(!is_open(descriptor));
    ZE(zeMemFree(rig.context, imported));
    int plain = create_memfd();
    GIVES(import_mailboxes(rig.context, plain, &imported), ZE_RESULT_ERROR_INVALID_ARGUMENT);
    CHECK(is_open(plain));
}

static void mailboxes_can_be_refused_or_private(void) {
    struct sum_mailbox *exported, *other;
    int sent = dup(export_mailboxes(&exported));
    rig.inject("no-dma-buf,no-memmap");
    GIVES(allocate_host(rig.context, &as_dma_buf, LARGE, &other),
          ZE_RESULT_ERROR_UNSUPPORTED_ENUMERATION);
    GIVES(import_mailboxes(rig.context, sent, &other), ZE_RESULT_ERROR_INVALID_ARGUMENT);
    GIVES(map_mailboxes(rig.context, create_memfd(), &other), ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY);
    rig.inject("private-mailbox");
    ZE(import_mailboxes(rig.context, sent, &other));
    exported->start.report.control.word = 1;
    CHECK(other->start.report.control.word == 0);
    ZE(zeMemFree(rig.context, exported));
    ZE(zeMemFree(rig.context, other));
}

static void a_moved_page_loses_the_card(void) {
    struct sum sum = {.size = 1};
    ZE(map_mailboxes(rig.context, create_memfd(), &sum.mailboxes));
    struct rank rank = open_rank(sum);
    append_sum(&rank, rank.list);
    GIVES(zeCommandListHostSynchronize(rank.list, UINT64_MAX), ZE_RESULT_ERROR_DEVICE_LOST);
}

/* ---- Misuses ---- */

static void mailbox_on_second_card(void) {
    struct sum_mailbox *mailboxes;
    export_mailboxes(&mailboxes);
    sum_as(1, mailboxes);
}

static void close_exported_descriptor(void) {
    struct sum_mailbox *mailboxes;
    close(export_mailboxes(&mailboxes));
    zeMemFree(rig.context, mailboxes);
}

static void unmap_before_free(void) {
    struct sum_mailbox *mailboxes;
    ZE(map_mailboxes(rig.context, create_memfd(), &mailboxes));
    munmap(mailboxes, MAILBOXES_BYTES);
    zeMemFree(rig.context, mailboxes);
}

const struct scenario mailbox_scenarios[] = {
    {"processes_sum_through_a_dma_buf", processes_sum_through_a_dma_buf},
    {"processes_sum_through_a_mapping", processes_sum_through_a_mapping},
    {"the_driver_closes_descriptors", the_driver_closes_descriptors},
    {"mailboxes_can_be_refused_or_private", mailboxes_can_be_refused_or_private},
    {"a_moved_page_loses_the_card", a_moved_page_loses_the_card},
    {"mailbox_on_second_card", mailbox_on_second_card},
    {"close_exported_descriptor", close_exported_descriptor},
    {"unmap_before_free", unmap_before_free},
    {0},
};

#include "shipped_kernels.h"

#include "device/device.h"
#include "device/ze_cards.h"
#include "device/ze_kernels.h"

#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

/* Without hardware, the driver takes every import to be of one page. */
#define MAILBOX_BYTES (4 * KIB)

ferry_result shipped_kernels_load(const ferry_device_ops *framework, void *context,
                                  ferry_device **device) {
    static ferry_device layer, caller;
    caller = (ferry_device){.ops = *framework, .context = context};
    TRY(ze_kind.open_driver_device(0, &layer.inner));
    ze_add_kernels(&layer, &caller, &(struct card){0});
    *device = &layer;
    return layer.kernels ? device_result("load", layer.kernels->load(layer.kernel_context))
                         : fail(FERRY_UNSUPPORTED, "the card has no kernels");
}

static void try_mailboxes(ferry_device *device, const char *name, struct mailboxes *mailboxes) {
    const char *reason = device->kernels->mailboxes_open(device->kernel_context, mailboxes);
    printf("%s: %s\n", name, reason ? reason : "ok");
}

void shipped_kernels_try_mailboxes(ferry_device *device) {
    char *arena =
        mmap(NULL, MAILBOX_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    struct mailboxes mapped = {MAILBOX_MEMMAP, MAILBOX_BYTES, arena, .fd = -1};
    struct mailboxes exported = {MAILBOX_DMA_BUF, MAILBOX_BYTES, .fd = -1}, imported = exported;
    try_mailboxes(device, "memmap", &mapped);
    try_mailboxes(device, "export", &exported);
    if (exported.fd >= 0 && (imported.fd = dup(exported.fd)) >= 0)
        try_mailboxes(device, "import", &imported);
    device->kernels->mailboxes_close(device->kernel_context, &imported);
    device->kernels->mailboxes_close(device->kernel_context, &exported);
    device->kernels->mailboxes_close(device->kernel_context, &mapped);
}

ferry_result shipped_kernels_capture(ferry_device *device, void *stream) {
    struct kernel_collective small = {0}, stepped = {.last_step = 2};
    struct kernel_messages messages = {0};
    const struct kernel_launch launches[] = {{KERNEL_FOR_COLLECTIVES, 1, .parameters = &small},
                                             {KERNEL_FOR_COLLECTIVES, 2, .parameters = &stepped},
                                             {KERNEL_FOR_MESSAGES, 2, .parameters = &messages}};
    uint64_t capture = 0;
    TRY(KERNEL_CALL(device, capture_of, stream, &capture));
    if (!capture)
        return fail(FERRY_INVALID_ARGUMENT, "the stream does not say that it captures");
    for (size_t i = 0; i < COUNT_OF(launches); i++)
        TRY(KERNEL_CALL(device, capture, stream, &launches[i], NULL, 0, NULL, 0));
    return FERRY_OK;
}

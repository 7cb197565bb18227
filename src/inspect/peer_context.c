#include "device/idle.h"
#include "device/ze_cards.h"
#include "inspect/inspect.h"

ferry_result peer_context_create(struct peer_context *peers, uint64_t selected) {
    static struct cards cards;
    const struct ze_card *handles;
    *peers = (struct peer_context){0};
    TRY(ze_list(&cards));
    TRY(ze_cards(&handles, &cards.count));
    ze_driver driver = NULL;
    for (int i = 0; i < cards.count; i++) {
        if (cards.at[i].integrated || !(selected >> i & 1) ||
            (driver && handles[i].driver != driver))
            continue;
        if (!driver)
            peers->owner_bytes = (int64_t)cards.at[i].memory_bytes;
        driver = handles[i].driver;
        peers->devices[peers->card_count++] = handles[i].device;
    }
    if (peers->card_count < 2)
        return fail(FERRY_UNSUPPORTED, "no two cards share a driver");
    struct ze_context_desc plain = {.stype = L0_STRUCTURE_TYPE_CONTEXT_DESC};
    const char *reason = ZE_CALL(zeContextCreateEx, driver, &plain, peers->card_count,
                                 peers->devices, &peers->context);
    return reason ? fail(FERRY_DEVICE_ERROR, "%s", reason) : FERRY_OK;
}

ferry_result peer_context_allocate(struct peer_context *peers, size_t bytes) {
    struct ze_device_mem_alloc_desc plain = {.stype = L0_STRUCTURE_TYPE_DEVICE_MEM_ALLOC_DESC};
    ze_device owner = peers->devices[0];
    void *memory;
    const char *reason =
        ZE_CALL(zeMemAllocDevice, peers->context, &plain, bytes, 0, owner, &memory);
    if (!reason)
        peers->blocks[peers->block_count++] = memory;
    for (uint32_t i = 0; !reason && i < peers->card_count; i++) {
        uint8_t has_access = i == 0;
        if (i)
            reason = ZE_CALL(zeDeviceCanAccessPeer, peers->devices[i], owner, &has_access);
        if (!reason && has_access)
            reason = ZE_CALL(zeContextMakeMemoryResident, peers->context, peers->devices[i], memory,
                             bytes);
    }
    return reason ? fail(FERRY_DEVICE_ERROR, "%s", reason) : FERRY_OK;
}

void peer_context_destroy(struct peer_context *peers) {
    while (peers->block_count)
        ze.zeMemFree(peers->context, peers->blocks[--peers->block_count]);
    ze.zeContextDestroy(peers->context);
    idle_note_work(); /* the driver may have used an engine for that memory */
}

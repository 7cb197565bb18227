#include "peers.h"

#include "faults.h"
#include "keys.h"
#include "memory.h"

#include <string.h>

static bool cards_reach(ze_device_handle_t card, ze_device_handle_t peer) {
    return card_from(card)->driver == card_from(peer)->driver &&
           debug_key("ForceZeDeviceCanAccessPerReturnValue") != 0;
}

void require_peers_allowed(const char *what) {
    REQUIRE(is_allowed(ALLOW_PEER), "peer access: %s", what);
}

ze_result_t can_access_peer(ze_device_handle_t card, ze_device_handle_t peer, ze_bool_t *can) {
    LOCK_UNTIL_RETURN();
    require_peers_allowed("zeDeviceCanAccessPeer");
    *can = cards_reach(card, peer);
    return ZE_RESULT_SUCCESS;
}

ze_result_t get_peer_properties(ze_device_handle_t card, ze_device_handle_t peer,
                                ze_device_p2p_properties_t *properties) {
    LOCK_UNTIL_RETURN();
    require_peers_allowed("zeDeviceGetP2PProperties");
    REQUIRE_STYPE(properties, DEVICE_P2P_PROPERTIES);
    properties->flags = cards_reach(card, peer) ? ZE_DEVICE_P2P_PROPERTY_FLAG_ACCESS : 0;
    return ZE_RESULT_SUCCESS;
}

/* The kernel takes host pages for a buffer when it is first exported, however many peers follow. */
static void mirror_in_host_memory(struct region *region) {
    if (region->mirror || !number_from_environment("SOFTZE_MIRROR", 0) ||
        debug_key("EnableDeferBacking") == 0)
        return;
    region->mirror = memset(map_pages(region->bytes), 1, region->bytes);
}

ze_result_t make_resident(ze_context_handle_t context, ze_device_handle_t card_handle,
                          void *address, size_t bytes) {
    LOCK_UNTIL_RETURN();
    struct card *card = card_in(object_from(context, CONTEXT), card_handle);
    TRY(take_resources(ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY));
    struct region *region = memory_at(card->driver, address);
    if (!region)
        return ZE_RESULT_ERROR_INVALID_ARGUMENT;
    if (region->card && region->card != card) {
        require_peers_allowed("memory made resident on another card");
        mirror_in_host_memory(region);
    }
    return ZE_RESULT_SUCCESS;
}

void refuse_ipc(void) {
    violation("an IPC call");
}

ze_result_t zeGetMemExpProcAddrTable(ze_api_version_t version, ze_mem_exp_dditable_t *table) {
    REFUSE_IPC(table->pfnGetIpcHandleFromFileDescriptorExp);
    REFUSE_IPC(table->pfnGetFileDescriptorFromIpcHandleExp);
    return ZE_RESULT_SUCCESS;
}

/* Scenarios that each break one rule of the software driver. */
#include "probe.h"

#include <pthread.h>

static void ipc_memory(void) {
    ze_ipc_mem_handle_t handle;
    zeMemGetIpcHandle(rig.context, rig.device, &handle);
}

static void ipc_events(void) {
    ze_ipc_event_pool_handle_t handle;
    zeEventPoolGetIpcHandle(rig.pool, &handle);
}

static void address_range(void) {
    size_t bytes;
    ZE(zeMemGetAddressRange(rig.context, rig.spanning, NULL, &bytes));
    CHECK(bytes == LARGE);
}

static void peer_query(void) {
    ze_bool_t can;
    ZE(zeDeviceCanAccessPeer(rig.cards[0], rig.cards[1], &can));
}

static void peer_properties(void) {
    ze_device_p2p_properties_t properties = {.stype = ZE_STRUCTURE_TYPE_DEVICE_P2P_PROPERTIES};
    ZE(zeDeviceGetP2PProperties(rig.cards[0], rig.cards[1], &properties));
}

static void peer_residency(void) {
    ZE(zeContextMakeMemoryResident(rig.context, rig.cards[1], rig.device, LARGE));
}

static void peer_copy(void) {
    char *elsewhere = allocate_on(rig.cards[1], LARGE);
    copy(rig.host, elsewhere, LARGE);
    ZE(zeMemFree(rig.context, elsewhere));
}

static void unregistered(void) {
    static char plain[LARGE];
    memset(rig.host, 7, LARGE);
    copy(rig.device, rig.host, LARGE);
    copy(plain, rig.device, LARGE);
    CHECK(memcmp(plain, rig.host, LARGE) == 0);
}

static void past_allocation(void) {
    copy(rig.device + 1, rig.host, LARGE);
}

static void past_import(void) {
    copy(rig.device, rig.imported + 1, LARGE);
}

static void past_mapping(void) {
    copy(rig.spanning + LARGE + 1, rig.host, LARGE);
}

static void overlapping_copy(void) {
    copy(rig.spanning + 1, rig.spanning, LARGE);
}

static void free_in_use(void) {
    leave_in_flight(rig.host, rig.device);
    zeMemFree(rig.context, rig.device);
}

static void release_in_use(void) {
    leave_in_flight(rig.imported, rig.device);
    rig.release(rig.driver, rig.imported);
}

static void unmap_in_use(void) {
    leave_in_flight(rig.host, rig.spanning + 1);
    zeVirtualMemUnmap(rig.context, rig.spanning + LARGE, LARGE);
}

static void destroy_mapped_block(void) {
    zePhysicalMemDestroy(rig.context, rig.blocks[0]);
}

static void destroy_busy_list(void) {
    leave_in_flight(rig.host, rig.device);
    zeCommandListDestroy(rig.list);
}

static void destroy_busy_event(void) {
    leave_in_flight(rig.host, rig.device);
    zeEventDestroy(rig.event);
}

static void destroy_pool_first(void) {
    zeEventPoolDestroy(rig.pool);
}

static void destroy_default_context(void) {
    zeContextDestroy(rig.context);
}

static void use_destroyed_list(void) {
    ZE(zeCommandListDestroy(rig.list));
    copy(rig.host, rig.device, LARGE);
}

static void reset_in_flight(void) {
    leave_in_flight(rig.host, rig.device);
    zeEventHostReset(rig.event);
}

static void reuse_in_flight(void) {
    leave_in_flight(rig.host, rig.device);
    start_copy(rig.host, rig.device, LARGE, rig.event);
}

static void reuse_without_reset(void) {
    ZE(zeEventHostSignal(rig.event));
    start_copy(rig.host, rig.device, LARGE, rig.event);
}

static void *block_in_append(void *unused) {
    start_copy(rig.host, rig.device, 1, NULL);
    return unused;
}

static void two_threads(void) {
    leave_in_flight(rig.host, rig.device);
    pthread_t other;
    CHECK(pthread_create(&other, NULL, block_in_append, NULL) == 0);
    block_in_append(NULL);
}

static void wrong_stype(void) {
    ze_pci_ext_properties_t pci = {.stype = ZE_STRUCTURE_TYPE_DEVICE_PROPERTIES};
    zeDevicePciGetPropertiesExt(rig.cards[0], &pci);
}

static void leak(void) {
    static char plain[LARGE];
    ze_context_desc_t wanted = {.stype = ZE_STRUCTURE_TYPE_CONTEXT_DESC};
    ze_context_handle_t context;
    int before = rig.live_handles();
    ZE(zeContextCreate(rig.driver, &wanted, &context));
    ZE(rig.import(rig.driver, plain, LARGE));
    allocate_on(rig.cards[0], 1);
    CHECK(rig.live_handles() == before + 3);
}

static void touch_device_memory(void) {
    *(volatile char *)rig.device = 1;
}

const struct scenario misuses[] = {
    {"ipc_memory", ipc_memory},
    {"ipc_events", ipc_events},
    {"address_range", address_range},
    {"peer_query", peer_query},
    {"peer_properties", peer_properties},
    {"peer_residency", peer_residency},
    {"peer_copy", peer_copy},
    {"unregistered", unregistered},
    {"past_allocation", past_allocation},
    {"past_import", past_import},
    {"past_mapping", past_mapping},
    {"overlapping_copy", overlapping_copy},
    {"free_in_use", free_in_use},
    {"release_in_use", release_in_use},
    {"unmap_in_use", unmap_in_use},
    {"destroy_mapped_block", destroy_mapped_block},
    {"destroy_busy_list", destroy_busy_list},
    {"destroy_busy_event", destroy_busy_event},
    {"destroy_pool_first", destroy_pool_first},
    {"destroy_default_context", destroy_default_context},
    {"use_destroyed_list", use_destroyed_list},
    {"reset_in_flight", reset_in_flight},
    {"reuse_in_flight", reuse_in_flight},
    {"reuse_without_reset", reuse_without_reset},
    {"two_threads", two_threads},
    {"wrong_stype", wrong_stype},
    {"leak", leak},
    {"touch_device_memory", touch_device_memory},
    {0},
};

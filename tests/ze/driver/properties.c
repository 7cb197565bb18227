/* What a card says of itself. */
#include "cards.h"
#include "faults.h"
#include "keys.h"
#include "launches.h"
#include "peers.h"

#include <stdio.h>

enum { INTEL = 0x8086, B60 = 0xe211, B60_IP = 0x05004000, UHD = 0xa780, UHD_IP = 0x03008000 };

static ze_result_t get_cards(ze_driver_handle_t handle, uint32_t *count,
                             ze_device_handle_t *cards) {
    struct driver *driver = driver_from(handle);
    for (uint32_t i = items_to_fill(count, cards, driver->card_count); i-- > 0;)
        cards[i] = (ze_device_handle_t)&driver->cards[i];
    return ZE_RESULT_SUCCESS;
}

static ze_result_t get_tiles(ze_device_handle_t handle, uint32_t *count,
                             ze_device_handle_t *tiles) {
    *count = 0;
    return ZE_RESULT_SUCCESS;
}

static ze_result_t get_root(ze_device_handle_t handle, ze_device_handle_t *root) {
    *root = NULL;
    return ZE_RESULT_SUCCESS;
}

/* As on real cards, two UUIDs differ only in the PCI address. */
static ze_device_uuid_t uuid_of(const struct card *card, uint32_t model) {
    ze_pci_address_ext_t at = fires(SAME_UUID) ? (ze_pci_address_ext_t){0} : card->address;
    return (ze_device_uuid_t){{INTEL & 0xff, INTEL >> 8, model & 0xff, model >> 8, 0, 0, at.domain,
                               0, at.bus, at.device, at.function}};
}

static ze_result_t get_properties(ze_device_handle_t handle, ze_device_properties_t *properties) {
    LOCK_UNTIL_RETURN();
    const struct card *card = card_from(handle);
    bool in_hertz = properties->stype == ZE_STRUCTURE_TYPE_DEVICE_PROPERTIES_1_2;
    if (!in_hertz)
        REQUIRE_STYPE(properties, DEVICE_PROPERTIES);
    uint32_t model = card->integrated ? UHD : B60;
    *properties = (ze_device_properties_t){
        .stype = properties->stype,
        .pNext = properties->pNext,
        .type = ZE_DEVICE_TYPE_GPU,
        .vendorId = INTEL,
        .deviceId = model,
        .flags = card->integrated ? ZE_DEVICE_PROPERTY_FLAG_INTEGRATED
                                  : ZE_DEVICE_PROPERTY_FLAG_ONDEMANDPAGING,
        .coreClockRate = 2400,
        .maxMemAllocSize = LARGEST_ALLOCATION,
        .maxHardwareContexts = 65536,
        .numThreadsPerEU = 8,
        .physicalEUSimdWidth = 16,
        .numEUsPerSubslice = 8,
        .numSubslicesPerSlice = 4,
        .numSlices = 5,
        .timerResolution = in_hertz ? 19200000 : 52,
        .timestampValidBits = 64,
        .kernelTimestampValidBits = 64,
        .uuid = uuid_of(card, model),
    };
    snprintf(properties->name, sizeof properties->name, "Intel(R) %s",
             card->integrated ? "UHD Graphics 770" : "Arc(TM) Pro B60 Graphics");
    ze_device_ip_version_ext_t *ip =
        chained(properties->pNext, ZE_STRUCTURE_TYPE_DEVICE_IP_VERSION_EXT);
    if (ip)
        ip->ipVersion = card->integrated ? UHD_IP : B60_IP;
    ze_record_replay_graph_ext_properties_t *graphs =
        chained(properties->pNext, ZE_STRUCTURE_TYPE_RECORD_REPLAY_GRAPH_EXT_PROPERTIES);
    if (graphs)
        graphs->graphFlags = ZE_RECORD_REPLAY_GRAPH_EXT_FLAG_IMMUTABLE_GRAPH;
    return ZE_RESULT_SUCCESS;
}

static ze_result_t get_compute(ze_device_handle_t handle, ze_device_compute_properties_t *compute) {
    REQUIRE_STYPE(compute, DEVICE_COMPUTE_PROPERTIES);
    *compute = (ze_device_compute_properties_t){.stype = compute->stype,
                                                .pNext = compute->pNext,
                                                .maxTotalGroupSize = MAX_GROUP_SIZE,
                                                .maxGroupSizeX = MAX_GROUP_SIZE,
                                                .maxGroupSizeY = MAX_GROUP_SIZE,
                                                .maxGroupSizeZ = MAX_GROUP_SIZE,
                                                .maxGroupCountX = UINT32_MAX,
                                                .maxGroupCountY = UINT32_MAX,
                                                .maxGroupCountZ = UINT32_MAX,
                                                .maxSharedLocalMemory = 128 * KIB,
                                                .numSubGroupSizes = 2,
                                                .subGroupSizes = {16, 32}};
    return ZE_RESULT_SUCCESS;
}

static ze_result_t get_modules(ze_device_handle_t handle, ze_device_module_properties_t *modules) {
    REQUIRE_STYPE(modules, DEVICE_MODULE_PROPERTIES);
    ze_device_fp_flags_t exact = ZE_DEVICE_FP_FLAG_DENORM | ZE_DEVICE_FP_FLAG_INF_NAN |
                                 ZE_DEVICE_FP_FLAG_ROUND_TO_NEAREST | ZE_DEVICE_FP_FLAG_FMA;
    *modules = (ze_device_module_properties_t){
        .stype = modules->stype,
        .pNext = modules->pNext,
        .spirvVersionSupported = ZE_MAKE_VERSION(1, 5),
        .flags = ZE_DEVICE_MODULE_FLAG_FP16 | ZE_DEVICE_MODULE_FLAG_FP64 |
                 ZE_DEVICE_MODULE_FLAG_INT64_ATOMICS,
        .fp16flags = exact,
        .fp32flags = exact | ZE_DEVICE_FP_FLAG_ROUNDED_DIVIDE_SQRT,
        .fp64flags = exact,
        .maxArgumentsSize = MAX_ARGUMENT_BYTES};
    return ZE_RESULT_SUCCESS;
}

static ze_result_t get_pci(ze_device_handle_t handle, ze_pci_ext_properties_t *properties) {
    REQUIRE_STYPE(properties, PCI_EXT_PROPERTIES);
    properties->address = card_from(handle)->address;
    /* The specification uses -1 for an unknown speed. */
    properties->maxSpeed = (ze_pci_speed_ext_t){-1, -1, -1};
    return ZE_RESULT_SUCCESS;
}

static ze_result_t get_queue_groups(ze_device_handle_t handle, uint32_t *count,
                                    ze_command_queue_group_properties_t *groups) {
    LOCK_UNTIL_RETURN();
    card_from(handle);
    for (uint32_t i = items_to_fill(count, groups, fires(NO_COPY_ENGINE) ? 1 : 2); i-- > 0;) {
        REQUIRE_STYPE(&groups[i], COMMAND_QUEUE_GROUP_PROPERTIES);
        groups[i].flags = ZE_COMMAND_QUEUE_GROUP_PROPERTY_FLAG_COPY;
        if (i == COMPUTE_ORDINAL)
            groups[i].flags |= ZE_COMMAND_QUEUE_GROUP_PROPERTY_FLAG_COMPUTE |
                               ZE_COMMAND_QUEUE_GROUP_PROPERTY_FLAG_COOPERATIVE_KERNELS;
        groups[i].maxMemoryFillPatternSize = i == COMPUTE_ORDINAL ? LONGEST_PATTERN : 1;
        groups[i].numQueues = 1;
    }
    return ZE_RESULT_SUCCESS;
}

static ze_result_t get_memories(ze_device_handle_t handle, uint32_t *count,
                                ze_device_memory_properties_t *memory) {
    card_from(handle);
    if (items_to_fill(count, memory, 1)) {
        REQUIRE_STYPE(memory, DEVICE_MEMORY_PROPERTIES);
        *memory = (ze_device_memory_properties_t){.stype = memory->stype,
                                                  .pNext = memory->pNext,
                                                  .maxBusWidth = 64,
                                                  .totalSize = CARD_BYTES,
                                                  .name = "DDR"};
    }
    return ZE_RESULT_SUCCESS;
}

static ze_result_t get_access(ze_device_handle_t handle,
                              ze_device_memory_access_properties_t *access) {
    REQUIRE_STYPE(access, DEVICE_MEMORY_ACCESS_PROPERTIES);
    ze_memory_access_cap_flags_t usual =
        ZE_MEMORY_ACCESS_CAP_FLAG_RW | ZE_MEMORY_ACCESS_CAP_FLAG_ATOMIC;
    *access = (ze_device_memory_access_properties_t){.stype = access->stype,
                                                     .pNext = access->pNext,
                                                     .hostAllocCapabilities = usual,
                                                     .deviceAllocCapabilities = usual};
    if (offers_shared_system_memory())
        access->sharedSystemAllocCapabilities = usual | ZE_MEMORY_ACCESS_CAP_FLAG_CONCURRENT |
                                                ZE_MEMORY_ACCESS_CAP_FLAG_CONCURRENT_ATOMIC;
    return ZE_RESULT_SUCCESS;
}

static ze_result_t get_status(ze_device_handle_t handle) {
    LOCK_UNTIL_RETURN();
    card_from(handle);
    return has_fired(HUNG) ? ZE_RESULT_ERROR_DEVICE_LOST : card_status();
}

static bool is_idle(const void *subject) {
    const struct card *card = subject;
    return !card->rings[COMPUTE_ORDINAL].first && !card->rings[COPY_ORDINAL].first;
}

static ze_result_t synchronize(ze_device_handle_t handle) {
    LOCK_UNTIL_RETURN();
    return wait_until(is_idle, card_from(handle), UINT64_MAX);
}

ze_result_t zeGetDeviceProcAddrTable(ze_api_version_t version, ze_device_dditable_t *table) {
    table->pfnGet = get_cards;
    table->pfnGetSubDevices = get_tiles;
    table->pfnGetRootDevice = get_root;
    table->pfnGetProperties = get_properties;
    table->pfnGetComputeProperties = get_compute;
    table->pfnGetModuleProperties = get_modules;
    table->pfnPciGetPropertiesExt = get_pci;
    table->pfnGetCommandQueueGroupProperties = get_queue_groups;
    table->pfnGetMemoryProperties = get_memories;
    table->pfnGetMemoryAccessProperties = get_access;
    table->pfnGetStatus = get_status;
    table->pfnSynchronize = synchronize;
    table->pfnCanAccessPeer = can_access_peer;
    table->pfnGetP2PProperties = get_peer_properties;
    return ZE_RESULT_SUCCESS;
}

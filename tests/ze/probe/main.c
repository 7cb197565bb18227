#include "probe.h"

#include <dlfcn.h>

struct rig rig;

char *allocate_on(ze_device_handle_t card, size_t bytes) {
    ze_device_mem_alloc_desc_t wanted = {.stype = ZE_STRUCTURE_TYPE_DEVICE_MEM_ALLOC_DESC};
    void *memory;
    ZE(zeMemAllocDevice(rig.context, &wanted, bytes, 0, card, &memory));
    return memory;
}

ze_result_t start_copy(void *to, const void *from, size_t bytes, ze_event_handle_t event) {
    return zeCommandListAppendMemoryCopy(rig.list, to, from, bytes, event, 0, NULL);
}

void copy(void *to, const void *from, size_t bytes) {
    ZE(start_copy(to, from, bytes, NULL));
    ZE(zeCommandListHostSynchronize(rig.list, UINT64_MAX));
}

void leave_in_flight(void *to, const void *from) {
    rig.hold(true);
    ZE(start_copy(to, from, LARGE, rig.event));
}

static void find_functions(void) {
    void *driver = dlopen(getenv("ZE_ENABLE_ALT_DRIVERS"), RTLD_NOW | RTLD_NOLOAD);
    CHECK(driver);
    /* Intel's driver lacks these functions, so they may be NULL. */
    rig.inject = dlsym(driver, "softze_inject");
    rig.hold = dlsym(driver, "softze_hold");
    rig.allow = dlsym(driver, "softze_allow");
    rig.live_handles = dlsym(driver, "softze_live_handles");
    ZE(zeDriverGetExtensionFunctionAddress(rig.driver, "zexDriverImportExternalPointer",
                                           (void **)&rig.import));
    ZE(zeDriverGetExtensionFunctionAddress(rig.driver, "zexDriverReleaseImportedPointer",
                                           (void **)&rig.release));
}

static void set_up_memory(void) {
    ze_host_mem_alloc_desc_t host = {.stype = ZE_STRUCTURE_TYPE_HOST_MEM_ALLOC_DESC};
    ZE(zeMemAllocHost(rig.context, &host, LARGE, 0, (void **)&rig.host));
    rig.imported = allocate(LARGE);
    ZE(rig.import(rig.driver, rig.imported, LARGE));
    rig.device = allocate_on(rig.cards[0], LARGE);
    ZE(zeVirtualMemReserve(rig.context, NULL, (size_t)3 * LARGE, (void **)&rig.spanning));
    for (size_t i = 0; i < 2; i++) {
        ze_physical_mem_desc_t block = {.stype = ZE_STRUCTURE_TYPE_PHYSICAL_MEM_DESC,
                                        .size = LARGE};
        ZE(zePhysicalMemCreate(rig.context, rig.cards[0], &block, &rig.blocks[i]));
        ZE(zeVirtualMemMap(rig.context, rig.spanning + i * LARGE, LARGE, rig.blocks[i], 0,
                           ZE_MEMORY_ACCESS_ATTRIBUTE_READWRITE));
    }
}

static void set_up(void) {
    uint32_t one = 1, two = 2;
    ZE(zeInit(ZE_INIT_FLAG_GPU_ONLY));
    ZE(zeDriverGet(&one, &rig.driver));
    ZE(zeDeviceGet(rig.driver, &two, rig.cards));
    find_functions();
    CHECK(rig.context = zeDriverGetDefaultContext(rig.driver));
    ze_command_queue_desc_t queue = {.stype = ZE_STRUCTURE_TYPE_COMMAND_QUEUE_DESC,
                                     .ordinal = 1,
                                     .flags = ZE_COMMAND_QUEUE_FLAG_IN_ORDER};
    ZE(zeCommandListCreateImmediate(rig.context, rig.cards[0], &queue, &rig.list));
    ze_event_pool_desc_t pool = {.stype = ZE_STRUCTURE_TYPE_EVENT_POOL_DESC,
                                 .flags = ZE_EVENT_POOL_FLAG_HOST_VISIBLE,
                                 .count = 1};
    ZE(zeEventPoolCreate(rig.context, &pool, 1, rig.cards, &rig.pool));
    ze_event_desc_t event = {.stype = ZE_STRUCTURE_TYPE_EVENT_DESC};
    ZE(zeEventCreate(rig.pool, &event, &rig.event));
    set_up_memory();
}

/* Results are not checked, as a lost card takes things back but reports its loss. */
static void tear_down(void) {
    zeVirtualMemUnmap(rig.context, rig.spanning, (size_t)2 * LARGE);
    zePhysicalMemDestroy(rig.context, rig.blocks[0]);
    zePhysicalMemDestroy(rig.context, rig.blocks[1]);
    zeVirtualMemFree(rig.context, rig.spanning, (size_t)3 * LARGE);
    zeMemFree(rig.context, rig.device);
    zeMemFree(rig.context, rig.host);
    rig.release(rig.driver, rig.imported);
    zeEventDestroy(rig.event);
    zeEventPoolDestroy(rig.pool);
    zeCommandListDestroy(rig.list);
}

static void describe_card(uint32_t driver, ze_device_handle_t card) {
    ze_device_properties_t properties = {.stype = ZE_STRUCTURE_TYPE_DEVICE_PROPERTIES};
    ze_pci_ext_properties_t pci = {.stype = ZE_STRUCTURE_TYPE_PCI_EXT_PROPERTIES};
    uint32_t groups = 0;
    ZE(zeDeviceGetProperties(card, &properties));
    /* With no hardware, Intel's driver has no address to give. */
    zeDevicePciGetPropertiesExt(card, &pci);
    ZE(zeDeviceGetCommandQueueGroupProperties(card, &groups, NULL));
    printf("driver=%u pci=%02x:%02x model=%x groups=%u uuid=", driver, pci.address.bus,
           pci.address.device, properties.deviceId, groups);
    for (size_t i = 0; i < sizeof properties.uuid.id; i++)
        printf("%02x", properties.uuid.id[i]);
}

static void list_cards(void) {
    ze_init_driver_type_desc_t wanted = {.stype = ZE_STRUCTURE_TYPE_INIT_DRIVER_TYPE_DESC,
                                         .flags = ZE_INIT_DRIVER_TYPE_FLAG_GPU};
    ze_driver_handle_t drivers[2];
    uint32_t driver_count = 2;
    if (zeInitDrivers(&driver_count, drivers, &wanted) != ZE_RESULT_SUCCESS)
        return;
    for (uint32_t i = 0; i < driver_count; i++) {
        ze_device_handle_t cards[8];
        uint32_t count = 8;
        ZE(zeDeviceGet(drivers[i], &count, cards));
        void *import = NULL;
        zeDriverGetExtensionFunctionAddress(drivers[i], "zexDriverImportExternalPointer", &import);
        for (uint32_t j = 0; j < count; j++) {
            describe_card(i, cards[j]);
            printf(" import=%d context=%d\n", !!import, !!zeDriverGetDefaultContext(drivers[i]));
        }
    }
}

static const struct scenario *find(const char *name) {
    const struct scenario *lists[] = {behaviours, misuses, kernel_scenarios, mailbox_scenarios,
                                      replay_scenarios};
    for (size_t i = 0; i < COUNT_OF(lists); i++)
        for (const struct scenario *scenario = lists[i]; scenario->name; scenario++)
            if (strcmp(scenario->name, name) == 0)
                return scenario;
    return NULL;
}

int main(int count, char **arguments) {
    CHECK_THAT(count == 2, "usage: probe cards|SCENARIO");
    if (strcmp(arguments[1], "cards") == 0) {
        list_cards();
        return 0;
    }
    const struct scenario *scenario = find(arguments[1]);
    CHECK(scenario);
    set_up();
    scenario->run();
    tear_down();
    return 0;
}

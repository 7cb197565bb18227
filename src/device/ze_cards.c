#include "device/ze_cards.h"

#include "base/cure.h"
#include "base/numbers.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

enum { MAX_DRIVERS = 16, INTEL = 0x8086, INTEL_VERSION_BASE = 0x01030000 };

static struct ze_card found[MAX_CARDS];
static int found_count;
static char search_failure[MESSAGE_BYTES];

static const char *get_drivers(ze_driver drivers[MAX_DRIVERS], uint32_t *count) {
    struct ze_init_driver_type_desc gpus = {L0_STRUCTURE_TYPE_INIT_DRIVER_TYPE_DESC, NULL,
                                            L0_INIT_DRIVER_TYPE_FLAG_GPU};
    *count = 0;
    const char *reason = ze.zeInitDrivers ? ZE_CALL(zeInitDrivers, count, NULL, &gpus)
                                          : ZE_CALL(zeInit, L0_INIT_FLAG_GPU_ONLY);
    if (!reason && !ze.zeInitDrivers)
        reason = ZE_CALL(zeDriverGet, count, NULL);
    *count = MIN(*count, MAX_DRIVERS);
    if (reason || !*count)
        return reason;
    return ze.zeInitDrivers ? ZE_CALL(zeInitDrivers, count, drivers, &gpus)
                            : ZE_CALL(zeDriverGet, count, drivers);
}

static const char *get_properties(ze_device device, struct ze_device_properties *properties) {
    *properties = (struct ze_device_properties){.stype = L0_STRUCTURE_TYPE_DEVICE_PROPERTIES};
    return ZE_CALL(zeDeviceGetProperties, device, properties);
}

static const char *add_cards_of(ze_driver driver) {
    ze_device devices[MAX_CARDS];
    uint32_t count = MAX_CARDS;
    const char *reason = ZE_CALL(zeDeviceGet, driver, &count, devices);
    for (uint32_t i = 0; !reason && i < count && found_count < MAX_CARDS; i++) {
        struct ze_device_properties properties;
        reason = get_properties(devices[i], &properties);
        if (!reason && properties.type == L0_DEVICE_TYPE_GPU)
            found[found_count++] = (struct ze_card){driver, devices[i]};
    }
    return reason;
}

/* One driver that fails must not hide the cards of another. */
static void search(void) {
    ze_driver drivers[MAX_DRIVERS];
    uint32_t count;
    const char *reason = get_drivers(drivers, &count);
    for (uint32_t i = reason ? count : 0; i < count; i++) {
        const char *its_reason = add_cards_of(drivers[i]);
        reason = its_reason ? its_reason : reason;
    }
    snprintf(search_failure, sizeof search_failure, "Level Zero sees no GPU%s%s",
             reason ? ": " : "", reason ? reason : "");
}

ferry_result ze_cards(const struct ze_card **cards, int *count) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    TRY(ze_driver_load());
    pthread_once(&once, search);
    *cards = found;
    *count = found_count;
    return found_count ? FERRY_OK : fail(FERRY_DEVICE_ERROR, "%s", search_failure);
}

static bool key_forces_page_faults(void) {
    const char *value = cure_current_value(CURE_PAGE_FAULTS);
    return cure_has(CURE_READ_KEYS) && value && strtol(value, NULL, 10) > 0;
}

/* By default, Intel's driver turns page faults on for Arc exactly when it offers shared system
 * memory. The flag ONDEMANDPAGING tells only what the hardware can do. */
static bool has_page_faults(ze_device device) {
    struct ze_device_memory_access_properties access = {
        .stype = L0_STRUCTURE_TYPE_DEVICE_MEMORY_ACCESS_PROPERTIES};
    return ZE_CALL(zeDeviceGetMemoryAccessProperties, device, &access) ||
           access.sharedSystemAllocCapabilities || key_forces_page_faults();
}

/* The describe_ functions serve only reports, so they leave out what the driver does not answer. */

static void describe_memory(ze_device device, struct card *card) {
    struct ze_device_memory_properties memories[8];
    uint32_t count = 0;
    if (ZE_CALL(zeDeviceGetMemoryProperties, device, &count, NULL))
        return;
    count = MIN(count, COUNT_OF(memories));
    for (uint32_t i = 0; i < count; i++)
        memories[i] = (struct ze_device_memory_properties){
            .stype = L0_STRUCTURE_TYPE_DEVICE_MEMORY_PROPERTIES};
    if (count && !ZE_CALL(zeDeviceGetMemoryProperties, device, &count, memories))
        for (uint32_t i = 0; i < count; i++)
            card->memory_bytes += memories[i].totalSize;
}

static void describe_address(ze_device device, struct card *card) {
    struct ze_pci_ext_properties pci = {.stype = L0_STRUCTURE_TYPE_PCI_EXT_PROPERTIES};
    if (!ZE_CALL(zeDevicePciGetPropertiesExt, device, &pci) && pci.address.bus <= 0xff)
        snprintf(card->pci, sizeof card->pci, "%04x:%02x:%02x.%x", pci.address.domain,
                 pci.address.bus, pci.address.device & 0xff, pci.address.function & 0xf);
}

static void describe_driver(ze_driver driver, bool is_intels, struct card *card) {
    struct ze_driver_properties properties = {.stype = L0_STRUCTURE_TYPE_DRIVER_PROPERTIES};
    if (ZE_CALL(zeDriverGetProperties, driver, &properties))
        return;
    if (is_intels && properties.driverVersion > INTEL_VERSION_BASE)
        card->driver_build = properties.driverVersion - INTEL_VERSION_BASE;
    snprintf(card->driver, sizeof card->driver,
             card->driver_build ? "compute-runtime build %u" : "Level Zero driver %#x",
             card->driver_build ? card->driver_build : properties.driverVersion);
}

ferry_result ze_list(struct cards *cards) {
    const struct ze_card *handles;
    TRY(ze_cards(&handles, &cards->count));
    for (int i = 0; i < cards->count; i++) {
        struct ze_device_properties properties;
        const char *reason = get_properties(handles[i].device, &properties);
        if (reason)
            return fail(FERRY_DEVICE_ERROR, "cannot describe card %d: %s", i, reason);
        struct card *card = &cards->at[i];
        *card = (struct card){.integrated = properties.flags & L0_DEVICE_PROPERTY_FLAG_INTEGRATED};
        snprintf(card->name, sizeof card->name, "%.255s", properties.name);
        card_set_uuid(card, properties.uuid);
        card->has_page_faults = has_page_faults(handles[i].device);
        describe_memory(handles[i].device, card);
        describe_address(handles[i].device, card);
        describe_driver(handles[i].driver, properties.vendorId == INTEL, card);
    }
    return FERRY_OK;
}

const char *ze_card_health(const struct ze_open_card *card) {
    ze_result result = ze.zeDeviceGetStatus(card->card.device);
    return result == L0_RESULT_ERROR_DEVICE_LOST ? ze_reason("zeDeviceGetStatus", result) : NULL;
}

/* Start-up: which cards there are, and in which order. */
#include "cards.h"

#include "faults.h"

#include <stdlib.h>
#include <string.h>

enum { DISCRETE, INTEGRATED, FAMILIES };
static struct driver drivers[FAMILIES];

/* Applies ZE_AFFINITY_MASK. An entry selects a card but does not reorder it, and one that names a
 * tile or no card is ignored. */
static bool passes_mask(uint32_t index) {
    const char *entry = getenv("ZE_AFFINITY_MASK");
    if (!entry || !*entry || strcmp(entry, "default") == 0)
        return true;
    for (; *entry; entry += strspn(entry, ",")) {
        char *end;
        unsigned long named = strtoul(entry, &end, 0);
        REQUIRE(end != entry, "ZE_AFFINITY_MASK holds \"%s\", which is no number", entry);
        if (named == index && *end != '.')
            return true;
        entry = end + strcspn(end, ",");
    }
    return false;
}

static void add_card(uint32_t *index, int family, ze_pci_address_ext_t address) {
    if (!passes_mask((*index)++))
        return;
    struct driver *driver = &drivers[family];
    struct card *card = &driver->cards[driver->card_count++];
    *card = (struct card){.driver = driver, .address = address, .integrated = family == INTEGRATED};
    driver->default_context = (struct context){.object = {.kind = CONTEXT, .live = true},
                                               .driver = driver,
                                               .members = all_cards_of(driver)};
}

/* The real driver moves only an integrated GPU out of PCI order. The spec promises no order, so
 * here the others are reversed too. */
static void find_cards(void) {
    long count = number_from_environment("SOFTZE_CARDS", 2);
    REQUIRE(count >= 0 && count <= MAX_CARDS, "SOFTZE_CARDS must be 0 to %d", MAX_CARDS);
    bool by_address = number_from_environment("ZE_ENABLE_PCI_ID_DEVICE_ORDER", 0);
    bool integrated = number_from_environment("SOFTZE_INTEGRATED", 0);
    uint32_t index = 0;
    if (integrated && by_address)
        add_card(&index, INTEGRATED, (ze_pci_address_ext_t){.device = 2});
    for (uint32_t i = 0; i < count; i++) {
        uint32_t slot = by_address ? i : (uint32_t)count - 1 - i;
        add_card(&index, DISCRETE,
                 (ze_pci_address_ext_t){.domain = slot / 8, .bus = 0x18 + 0x1e * (slot % 8)});
    }
    if (integrated && !by_address)
        add_card(&index, INTEGRATED, (ze_pci_address_ext_t){.device = 2});
}

struct driver *driver_from(ze_driver_handle_t handle) {
    for (int family = 0; family < FAMILIES; family++)
        if ((void *)handle == &drivers[family])
            return &drivers[family];
    violation("%p is no driver", (void *)handle);
}

struct card *card_from(ze_device_handle_t handle) {
    for (struct driver *driver = drivers; driver < drivers + FAMILIES; driver++)
        for (uint32_t i = 0; i < driver->card_count; i++)
            if ((void *)handle == &driver->cards[i])
                return &driver->cards[i];
    violation("%p is no device", (void *)handle);
}

struct card *card_in(const struct context *context, ze_device_handle_t handle) {
    struct card *card = card_from(handle);
    REQUIRE(card->driver == context->driver && (context->members & card_bit(card)),
            "a card is used in a context that does not hold it");
    return card;
}

bool has_engine(uint32_t ordinal) {
    return ordinal <= (has_fired(NO_COPY_ENGINE) ? COMPUTE_ORDINAL : COPY_ORDINAL);
}

uint32_t card_bit(const struct card *card) {
    return 1U << (card - card->driver->cards);
}

uint32_t all_cards_of(const struct driver *driver) {
    return (1U << driver->card_count) - 1;
}

ze_result_t get_drivers(uint32_t *count, ze_driver_handle_t *handles) {
    ze_driver_handle_t present[FAMILIES] = {0};
    uint32_t available = 0;
    for (int family = 0; family < FAMILIES; family++)
        if (drivers[family].card_count)
            present[available++] = (ze_driver_handle_t)&drivers[family];
    for (uint32_t i = items_to_fill(count, handles, available); i-- > 0;)
        handles[i] = present[i];
    return ZE_RESULT_SUCCESS;
}

static ze_result_t init(ze_init_flags_t flags) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    if (flags && !(flags & ZE_INIT_FLAG_GPU_ONLY))
        return ZE_RESULT_ERROR_UNINITIALIZED;
    pthread_once(&once, find_cards);
    bool any = drivers[DISCRETE].card_count || drivers[INTEGRATED].card_count;
    return any ? ZE_RESULT_SUCCESS : ZE_RESULT_ERROR_UNINITIALIZED;
}

static ze_result_t init_drivers(uint32_t *count, ze_driver_handle_t *handles,
                                ze_init_driver_type_desc_t *wanted) {
    REQUIRE_STYPE(wanted, INIT_DRIVER_TYPE_DESC);
    if (!(wanted->flags & ZE_INIT_DRIVER_TYPE_FLAG_GPU))
        return ZE_RESULT_ERROR_UNINITIALIZED;
    TRY(init(0));
    return get_drivers(count, handles);
}

ze_result_t zeGetGlobalProcAddrTable(ze_api_version_t version, ze_global_dditable_t *table) {
    table->pfnInit = init;
    table->pfnInitDrivers = init_drivers;
    return ZE_RESULT_SUCCESS;
}

/* Drivers, their cards and their contexts. */
#pragma once

#include "engines.h"

enum { MAX_CARDS = 16, COMPUTE_ORDINAL = 0, COPY_ORDINAL = 1 };
#define CARD_BYTES ((size_t)number_from_environment("SOFTZE_MEMORY", 24 << 10) << 20)
#define LARGEST_ALLOCATION (CARD_BYTES / 100 * 95)

struct card {
    struct driver *driver;
    ze_pci_address_ext_t address;
    bool integrated;
    size_t allocated;
    struct ring rings[2];
};

struct context {
    struct object object;
    struct driver *driver;
    /* A bit for each of the driver's cards. */
    uint32_t members;
};

/* Each family of GPU has a driver handle of its own, which knows nothing of another's memory. */
struct driver {
    struct card cards[MAX_CARDS];
    uint32_t card_count;
    struct context default_context;
};

struct driver *driver_from(ze_driver_handle_t handle);
struct card *card_from(ze_device_handle_t handle);
struct card *card_in(const struct context *context, ze_device_handle_t handle);
bool has_engine(uint32_t ordinal);
uint32_t card_bit(const struct card *card);
uint32_t all_cards_of(const struct driver *driver);
ze_result_t get_drivers(uint32_t *count, ze_driver_handle_t *handles);

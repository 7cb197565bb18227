/* The cards that the built-in drivers see. Listing them starts the driver in this process. */
#pragma once

#include "base/error.h"

enum { MOST_CARDS = 64 };

struct card {
    char name[256];
    char pci[24];  /* such as 0000:18:00.0; empty if the driver does not say */
    char uuid[40]; /* in lower case, with dashes */
    uint64_t memory_bytes;
    bool integrated;
    bool has_page_faults; /* Intel's driver has recoverable page faults on, or does not say */
    char driver[48];
    unsigned driver_build; /* Intel's, such as 39122 for 26.27.39122; else 0 */
};

/* In the driver's order. */
struct cards {
    int count;
    struct card at[MOST_CARDS];
};

/* What a vendor's driver offers. The functions that take a context take that of open_bare's device,
 * and report like ferry_device_ops. */
struct card_kind {
    const char *name;
    /* Fails unless there is at least one. */
    ferry_result (*list)(struct cards *cards);
    /* Just the driver's calls: its copies need pinned host memory, and it has not been checked. */
    ferry_result (*open_bare)(int index, ferry_device **device);
    /* Host memory that copies can use without pinning. */
    const char *(*host_allocate)(void *context, size_t bytes, void **memory);
    void (*host_free)(void *context, void *memory);
    /* Whether the card is lost, where events do not tell. May be NULL. */
    const char *(*check_health)(void *context);
    /* Whether its copies must go through a relay on the import route too, whatever else the driver
     * can do. A relay paces small copies, and takes the framework's streams. */
    bool needs_relay;
    bool needs_idle_pause; /* see idle.h */
};

extern const struct card_kind cuda_kind, ze_kind;

/* "cuda" or "ze"; else NULL. */
const struct card_kind *card_kind_named(const char *name);

/* The index of the one card that has this UUID or PCI address. */
ferry_result cards_find(const struct cards *cards, const char *identity, int *index);

/* Where a rank belongs. Ranks wrap round the discrete cards, or all if none is discrete. */
int cards_for_ranks(const struct cards *cards);
int card_of_rank(const struct cards *cards, int rank);

void card_set_uuid(struct card *card, const uint8_t bytes[16]);

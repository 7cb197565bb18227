/* Lists of the cards that a driver sees, and the choice of a card for each rank. */
#pragma once

#include "base/error.h"

enum { MAX_CARDS = 64 };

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

/* A driver's cards, in its order. */
struct cards {
    int count;
    struct card at[MAX_CARDS];
};

/* Finds the index of the one card that has this UUID or PCI address. */
ferry_result cards_find(const struct cards *cards, const char *identity, int *index);

/* The number of cards that ranks use, and the index of a rank's card. Ranks take the discrete cards
 * in turn, or all cards if none is discrete. */
int cards_for_ranks(const struct cards *cards);
int card_of_rank(const struct cards *cards, int rank);

void card_set_uuid(struct card *card, const uint8_t bytes[16]);

#include "base/cards.h"

#include <stdio.h>
#include <strings.h>

/* Never guesses among several matches: a wrong card's copies might work, through the peer access
 * that Ferry must avoid. */
ferry_result cards_find(const struct cards *cards, const char *identity, int *index) {
    int matches = 0;
    for (int i = 0; i < cards->count && *identity; i++)
        if (strcasecmp(identity, cards->at[i].uuid) == 0 ||
            strcasecmp(identity, cards->at[i].pci) == 0) {
            *index = i;
            matches++;
        }
    if (matches == 1)
        return FERRY_OK;
    return fail(FERRY_DEVICE_ERROR,
                "%d of the %d visible cards have the UUID or address \"%.100s\"", matches,
                cards->count, identity);
}

static int count_discrete(const struct cards *cards) {
    int count = 0;
    for (int i = 0; i < cards->count; i++)
        count += !cards->at[i].integrated;
    return count;
}

int cards_for_ranks(const struct cards *cards) {
    return count_discrete(cards) ? count_discrete(cards) : cards->count;
}

int card_of_rank(const struct cards *cards, int rank) {
    int discrete = count_discrete(cards);
    if (!discrete)
        return rank % cards->count;
    int index = 0;
    for (int earlier = rank % discrete; cards->at[index].integrated || earlier--;)
        index++;
    return index;
}

void card_set_uuid(struct card *card, const uint8_t bytes[16]) {
    char *at = card->uuid;
    for (int i = 0; i < 16; i++)
        at += sprintf(at, "%s%02x", i == 4 || i == 6 || i == 8 || i == 10 ? "-" : "", bytes[i]);
}

/* Level Zero's GPUs, over all of its drivers. */
#pragma once

#include "device/card_kind.h"
#include "device/ze_driver.h"

struct ze_card {
    ze_driver driver;
    ze_device device;
};

/* Gives the cards' handles, in the order of ze_list. They last as long as the process. */
ferry_result ze_cards(const struct ze_card **cards, int *count);
ferry_result ze_list(struct cards *cards);

/* The start of a Level Zero driver device's context. */
struct ze_open_card {
    struct ze_card card;
    ze_context context;
    uint32_t compute_ordinals; /* a bit for each group of engines that runs kernels */
};

/* Reports a lost card. Intel's driver looks for one here and in blocking waits, but not in a poll.
 */
const char *ze_card_health(const struct ze_open_card *card);

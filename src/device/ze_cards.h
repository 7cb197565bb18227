/* Level Zero's GPUs, over all of its drivers. */
#pragma once

#include "device/card_kind.h"
#include "device/ze_driver.h"

struct ze_card {
    ze_driver driver;
    ze_device device;
};

/* The list lasts as long as the process, and is in the order of ze_list's. */
ferry_result ze_cards(const struct ze_card **cards, int *count);
ferry_result ze_list(struct cards *cards);

/* An open card: the context of a bare device. */
struct ze_open_card {
    struct ze_card card;
    ze_context context;
};

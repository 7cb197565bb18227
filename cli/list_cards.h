/* Asking a driver for its cards, in a child process. */
#pragma once

#include "inspect/inspect.h"

/* Whether ZE_AFFINITY_MASK and CUDA_VISIBLE_DEVICES count. */
enum masks { MASKS_APPLY, MASKS_IGNORED };

/* Leaves `cards` empty on failure. */
ferry_result list_cards_in_child(enum driver driver, enum masks masks, int64_t timeout,
                                 struct cards *cards);

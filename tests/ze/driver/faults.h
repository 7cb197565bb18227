/* Decides which injected fault fires on which call. */
#pragma once

#include "guards.h"

enum fault {
    NO_IMPORT,
    IMPORT_REFUSED,
    NO_DEFAULT_CONTEXT,
    NO_COPY_ENGINE,
    SAME_UUID,
    WRONG_BYTES,
    STALE_BYTES,
    DROPPED_BYTES,
    DROPPED_OFFSET,
    EARLY_EVENT,
    TORN_SEGMENTS,
    LOST,
    HUNG,
    OUT_OF_RESOURCES,
    STALL,
    PAGE_MOVED,
    NO_DMA_BUF,
    NO_MEMMAP,
    PRIVATE_MAILBOX,
    NO_MODULE,
    STALE_LOADS,
    LATE_LOADS,
    REORDERED_STORES,
    TORN_STORES,
    TORN_WORDS,
    SLOW_STORES,
    FAULTS
};

/* What a data fault can be confined to. Up is from the card to the host. */
enum trait { VIA_IMPORT = 1, VIA_HOST = 2, UPWARD = 4, DOWNWARD = 8, ON_ENGINE = 16 };

bool is_armed(enum fault fault);
/* Counts a relevant call, and says whether the fault hits it. */
bool fires(enum fault fault);
bool fires_on_copy(enum fault fault, unsigned traits);
/* Whether a lasting fault (LOST, HUNG or STALL) has fired. */
bool has_fired(enum fault fault);
/* Whether the driver knows that queued work will never run. */
bool card_was_reset(void);

/* Loses the card as LOST does, for a cause that was not injected. */
void lose_card(const char *cause);
/* Gives success, or DEVICE_LOST. */
ze_result_t card_status(void);
/* Begins every call that takes resources. `shortage` is how that call reports their lack. */
ze_result_t take_resources(ze_result_t shortage);

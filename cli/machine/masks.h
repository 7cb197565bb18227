/* Which Intel GPUs this process's environment leaves visible. */
#pragma once

#include "machine/machine.h"

/* Applies ZE_AFFINITY_MASK, whose numbers put integrated graphics last unless
 * ZE_ENABLE_PCI_ID_DEVICE_ORDER is set, and then ONEAPI_DEVICE_SELECTOR, whose numbers count what
 * is left. Neither reorders GPUs. The set may hold GPUs that are not discrete. */
gpu_set masks_visible_to_sycl(const struct machine *machine);

/* Bit N is set if ONEAPI_DEVICE_SELECTOR keeps Level Zero's device N. */
uint64_t masks_selected_numbers(void);

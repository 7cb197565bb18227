/* The GPUs that the drivers number when no mask is set. The launcher finds them once, and each rank
 * chooses among them by the masks that it has when it starts, which a launcher such as accelerate
 * may have narrowed. */
#pragma once

#include "machine/machine.h"

enum { LETTER_DISCRETE = 'd', LETTER_INTEGRATED = 'i', LETTER_OTHER = 'o' };

struct inventory {
    char intel[MAX_GPUS + 1]; /* a LETTER_ for each Intel GPU, in PCI order */
    int nvidia;
};

/* Asks the drivers in child processes, unless `machine` is a snapshot. */
void inventory_take(struct inventory *inventory, const struct machine *machine);

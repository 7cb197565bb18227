/* What --isolate does in a process that has just started. The inventory comes in FERRY_ISOLATE. */
#pragma once

#include "run/inventory.h"

void export_inventory(const struct inventory *inventory);

/* Whether the command is torchrun or its like, which must see every card. */
bool is_launcher(char **command);

/* Gives a rank one card and local rank 0, in its environment and in `command`, and says so. Leaves
 * alone a process that is no rank, or that has inherited its rank's card. */
void isolate_if_rank(char **command);

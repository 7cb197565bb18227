/* What a process under --isolate tells those below it, in FERRY_ISOLATE. _isolation.py reads the
 * global rank and the masks too. */
#pragma once

#include "base/text.h"
#include "run/inventory.h"

#include <limits.h>

enum { NO_RANK_ABOVE = -1, RANK_NOT_ISOLATED = -2 };

struct isolate_state {
    struct inventory inventory;
    char host[HOST_NAME_MAX + 1]; /* where the inventory was taken */
    int command_pid;              /* the process that `ferry run` became */
    int global_rank;              /* RANK, as that process or the rank above got it, or -1 */
    int rank_above;    /* the local rank that has narrowed the masks, or one of the enum */
    struct text masks; /* the masks that this rank set, as " NAME=value" */
};

/* Reads FERRY_ISOLATE. Outside --isolate it gives false and an empty state. */
bool isolate_state_read(struct isolate_state *state);
void isolate_state_write(const struct isolate_state *state);

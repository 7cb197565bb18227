/* A split's ranks find each other through one all-gather on the parent. The caller issues that
 * all-gather, so that it keeps its place among the caller's other collectives. */
#pragma once

#include "comm/create.h"

/* What each rank gives to the all-gather. Any rank may turn out to be a root, so each listens. */
struct split_entry {
    int32_t color, key;
    struct bootstrap_address address;
    union ip tcp_address;
};

/* `config` has the parent. `entries` gets the all-gather's buffer, with this rank's entry set. */
ferry_result split_prepare(int color, int key, const ferry_config *config,
                           struct creation **creation, struct split_entry **entries);
/* The creation will wait for `all_gather`, and keeps a reference to it. */
void split_set_all_gather(struct creation *creation, struct run *all_gather);

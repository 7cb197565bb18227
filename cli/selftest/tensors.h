/* bfloat16 tensors of whole numbers that differ by rank, by position and by `salt`. A player that
 * fails ends its process, so nothing here cleans up after a failure. */
#pragma once

#include "selftest/selftest.h"

struct tensor {
    char *at;
    size_t count;
};

/* In place of a rank. */
enum { SUM_OF_RANKS = -1, POISON = -2 };

/* Opens the card and meets the other ranks. */
ferry_result player_join(struct player *player);
ferry_result player_leave(struct player *player);
ferry_options player_options(const struct player *player);

ferry_result tensor_allocate(const struct player *player, size_t count, struct tensor *tensor);
void tensor_free(const struct player *player, struct tensor tensor);
ferry_result tensor_fill(const struct player *player, struct tensor tensor, int of_rank, int salt);
/* `what` names it in the error. */
ferry_result tensor_check(const struct player *player, struct tensor tensor, int of_rank, int salt,
                          const char *what);

/* Narrowing this process's masks to one card. Doing it again changes nothing. */
#pragma once

#include "base/text.h"
#include "run/inventory.h"

/* The cards that the masks leave, of the vendor that has more. */
int count_cards_for_ranks(const struct inventory *inventory);

/* One card of each vendor that has any. Adds what it set to `said`. */
void keep_one_card(const struct inventory *inventory, int local_rank, struct text *said);

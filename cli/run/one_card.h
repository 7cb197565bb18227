/* Narrowing this process's masks to one card. Doing it again changes nothing. */
#pragma once

#include "base/text.h"
#include "run/inventory.h"

/* Counts the cards that the masks leave visible, for the vendor that has more. */
int count_cards_for_ranks(const struct inventory *inventory);

/* Keeps one card visible for each vendor that has any. Adds the variables that it set to `said`. */
void keep_one_card(const struct inventory *inventory, int local_rank, struct text *said);

/* Counts the bytes that each host sends to each other host, and knows how many there should be. */
#pragma once

#include "world.h"

void traffic_add(const struct run *run, int to_host, size_t bytes);
/* Checks the counts of an op that has finished. */
void traffic_check(const struct op *op);

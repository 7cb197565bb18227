/* The root's side of a bootstrap. Its failures go to bootstrap->error, and to every client. */
#pragma once

#include "bootstrap/bootstrap.h"

/* The bootstrap takes the listeners over. `tcp_listener` may be -1. */
void root_listen(struct bootstrap *bootstrap, int unix_listener, int tcp_listener);
void root_exchange(struct bootstrap *bootstrap, ferry_result own, struct payload payload);
void root_check(struct bootstrap *bootstrap);
/* Returns true if the current exchange still lacks `rank`, which may be out of range. */
bool root_awaits(const struct bootstrap *bootstrap, int rank);

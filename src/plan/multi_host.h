/* What plan.c needs to know of the receive buffers' layout. */
#pragma once

#include "plan/chunk.h"

/* Returns the most slices into which any collective cuts a receive buffer. */
size_t multi_host_max_slices(const struct topology *topology);

/* Returns the input that another host has sent for a reducing step. */
struct input multi_host_arrival(const struct plan *plan, const struct step *step, int host);

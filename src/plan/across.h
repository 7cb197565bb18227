/* The chunks of calls on several hosts. */
#pragma once

#include "plan/chunk.h"

/* The most parts into which any call cuts a receive buffer. */
size_t across_most_cells(const struct topology *topology);
/* What a receive buffer has room for. */
size_t across_most_slice_bytes(const struct plan *plan);

/* The up stage's copies. */
void across_upload(const struct chunk *chunk);
/* The other stages' steps, but for the post. */
void across_chunk(const struct chunk *chunk, enum stage stage);

/* What another host has sent for a reduction. */
struct input across_arrival(const struct plan *plan, const struct step *step, int host);

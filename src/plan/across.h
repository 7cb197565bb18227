/* The pieces of calls on several hosts. */
#pragma once

#include "plan/piece.h"

/* The most parts into which any call cuts a dock. */
size_t across_most_cells(const struct spread *spread);
/* What a dock has room for. */
size_t across_most_chunk_bytes(const struct plan *plan);

/* The up lane's copies. */
void across_upload(const struct piece *piece);
/* The other lanes' steps, but for the post. */
void across_piece(const struct piece *piece, enum lane lane);

/* What another host has sent for a reduction. */
struct input across_arrival(const struct plan *plan, const struct step *step, int host);

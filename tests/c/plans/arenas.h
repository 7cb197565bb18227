/* The hosts' arenas. Each word remembers the round or call that it holds, so that a slot, receive
 * buffer or header read too early or overwritten too soon is caught at that read, whatever the
 * values. */
#pragma once

#include "undo.h"

struct cell {
    word value, stamp;
};

struct header {
    word flag;
    /* The first stands for the descriptor and the blocks' lengths, and the data follows. */
    struct cell cells[1 + INLINE_BYTES / sizeof(word)];
};

/* Of a round or call. Stamps grow from trial to trial, so no cell needs clearing. */
static inline word stamp_of(int64_t number) {
    return world.seed << 32 | (word)number;
}

static inline void set_cell(struct cell *cell, struct cell content) {
    set_word(&cell->value, content.value);
    set_word(&cell->stamp, content.stamp);
}

void arenas_open(void);
void arenas_clear_counters(void);
void arenas_close(void);

/* As that host sees them. The counters are indexed by rank. */
word *counters_at(int host, enum counter_name name);
struct header *header_at(int host, int rank, int64_t sequence);

/* Where a step of that call and round finds its bytes on that host, if it may go there at all. */
struct cell *cells_at(int host, const struct call *call, int64_t round, struct place place,
                      size_t bytes);

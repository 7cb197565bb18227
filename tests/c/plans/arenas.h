/* The hosts' arenas. They are made of cells: words with a stamp that names the chunk or collective
 * that wrote them. A read checks the stamp, and so catches a slot, receive buffer or header that is
 * read too early or was overwritten too soon, whatever its values. */
#pragma once

#include "undo.h"

struct cell {
    word value, stamp;
};

/* A collective's header. */
struct header {
    word flag; /* the stamp of the latest collective that was published here */
    /* The first cell stands for the descriptor and the blocks' lengths. The data follows. */
    struct cell cells[1 + INLINE_BYTES / sizeof(word)];
};

/* One host's copy of a channel from one rank to another. */
struct pair {
    word sent, received; /* in chunks */
    word cts_sent;
    word cts_read; /* the sender's own count, which is not in the real arena */
    struct cell cts;
    struct cell *headers; /* by the slot of a message's first chunk */
    struct cell *slots;
};

/* Returns the stamp for a sequence number. Stamps grow from trial to trial, so no cell needs
 * clearing. */
static inline word stamp_of(int64_t sequence) {
    return world.seed << 32 | (word)sequence;
}

static inline word chunk_stamp(int64_t chunk) {
    return stamp_of(chunk + 1);
}

static inline void set_cell(struct cell *cell, struct cell content) {
    set_word(&cell->value, content.value);
    set_word(&cell->stamp, content.stamp);
}

void arenas_open(void);
void arenas_begin_trial(void);
void arenas_close(void);

/* The remaining functions return things as they lie in the arena of `host`. */

/* Returns the counters of the channel for collectives, by rank. */
word *counters_at(int host, enum counter_name name);
struct header *header_at(int host, int rank, int64_t sequence);
/* Returns the message's channel. The first call for a channel in a trial creates it. */
struct pair *pair_at(int host, const struct message_spec *message);

/* Returns a rank's counter on the run's channel. */
word *counter_at(int host, const struct run *run, enum counter_name name, int rank);
/* Returns the cells at a place, and requires that this run and chunk may use them. */
struct cell *cells_at(int host, const struct run *run, int64_t chunk, struct place place,
                      size_t bytes);

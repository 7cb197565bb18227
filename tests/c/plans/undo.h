/* The undo log lets a search take steps back. Its hash of memory lets it tell states apart. */
#pragma once

#include "world.h"

extern struct undo {
    bool is_on;
    uint64_t memory_hash; /* covers every change that set_word has made */
} undo;

void undo_note(void *address, size_t bytes);

/* Logs a variable that is about to change. Use it only where the hash need not cover the change. */
#define REMEMBER(place) (undo.is_on ? undo_note(&(place), sizeof(place)) : (void)0)

static inline void set_word(word *place, word value) {
    REMEMBER(*place);
    if (undo.is_on)
        undo.memory_hash ^= scramble(scramble((uintptr_t)place) + *place) ^
                            scramble(scramble((uintptr_t)place) + value);
    *place = value;
}

size_t undo_mark(void);
void undo_back_to(size_t mark);

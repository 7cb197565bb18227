/* Reads the ranks' flight records, to say who holds up a call and how it came to a failure. */
#pragma once

#include "shm/arena.h"

/* Given whom each rank waits for: those that hold up `ranks`, directly or not, and wait for no
 * other themselves. None if they all wait for each other. */
struct ranks ranks_at_fault(const struct ranks awaited[], struct ranks ranks);

/* "rank 3, which last finished all_reduce #6", for a wait of this rank for `missing`. */
void blame_wait(struct text *text, const struct arena *arena, struct ranks missing);

/* Adds `lead` and what that rank has lately said of its other communicators, if anything. */
void blame_add_note(struct text *text, const struct arena *arena, int rank, const char *lead);

/* Lines for the log: the last calls of this host's ranks. */
void blame_list_calls(char *lines, size_t capacity, const struct arena *arena);

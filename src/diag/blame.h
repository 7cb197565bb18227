/* Blame reads the ranks' flight records, to say who holds an op up and how a failure came about. */
#pragma once

#include "shm/arena.h"

/* Given whom each rank waits for, returns the ranks that hold `ranks` up, directly or not, and that
 * wait for nobody themselves. Returns none if they all wait for each other. */
struct ranks ranks_at_fault(const struct ranks awaited[], struct ranks ranks);

/* Adds "rank 3, which last finished all_reduce #6", for this rank's wait for `missing`. */
void blame_wait(struct text *text, const struct arena *arena, struct ranks missing);

/* Returns the ranks at fault for this rank's wait for `missing`, on any host. Adds the first one's
 * process and what it is doing. */
struct ranks blame_find(struct text *text, const struct arena *arena, struct ranks missing);

/* Adds `lead` and that rank's cross-comm note, if it has a recent one. */
void blame_add_note(struct text *text, const struct arena *arena, int rank, const char *lead);

/* Returns lines for the log with the last ops of this host's ranks, or NULL. The caller frees them.
 */
char *blame_list_calls(const struct arena *arena);

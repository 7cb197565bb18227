/* What the network thread sleeps on, and the lock for all that it serves: interfaces, links, and
 * the remotes on them. Whoever holds the lock must not block, nor call arena_fail. */
#pragma once

#include "base/error.h"

void net_lock(void);
void net_unlock(void);
/* For the network thread, which holds the lock while it spins: lets the waiting threads have it. */
void net_share_lock(void);

/* Any thread may call this without the lock, after it has stored new work. */
void event_loop_wake(void);

/* The rest needs the lock. */
ferry_result event_loop_open(void);
/* `owner` may be NULL for a descriptor that only wakes the thread. */
ferry_result event_loop_add(int fd, void *owner);
void event_loop_remove(int fd);

/* From now on, new work wakes the thread. It must look for work once more before it sleeps. */
void event_loop_set_asleep(bool is_asleep);

enum { EVENTS_AT_ONCE = 16 };
/* Gives the owners of readable descriptors, and returns their number. While it waits, for up to
 * `milliseconds` or with -1 for ever, it does not hold the lock. */
int event_loop_wait(int milliseconds, void *owners[EVENTS_AT_ONCE]);

void event_loop_forget_after_fork(void);

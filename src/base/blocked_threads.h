/* Tells whether any thread of this process could still make a call, for finding deadlocks. */
#pragma once

#include <sys/queue.h>

/* A thread that waits in Ferry for an op, with no time limit of its own. */
struct blocked_thread {
    LIST_ENTRY(blocked_thread) listed;
    long id;
};

/* The calling thread is blocked from the first call to the second. */
void blocked_thread_add(struct blocked_thread *thread);
void blocked_thread_remove(struct blocked_thread *thread);

enum blockage { NOT_BLOCKED, MAIN_THREAD_BLOCKED, ALL_THREADS_BLOCKED };

/* A thread also counts as blocked if only another thread of the process can wake it, or if it is of
 * a kind that never makes calls. One that /proc does not show counts as running. */
enum blockage process_blockage(void);

void blocked_threads_forget_after_fork(void);

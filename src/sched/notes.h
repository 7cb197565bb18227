/* A rank is often late or gone in one communicator because of another, in which it waits or has
 * seen a failure. So it leaves a cross-comm note in its other arenas, for the peers' error
 * messages. */
#pragma once

#include "exec/context.h"
#include "wait/wait.h"

/* One communicator's entry in the process's list. */
struct notes {
    const struct exec_context *context;
    struct notes *next;
    int64_t next_stall;
    atomic_bool failure_is_told;
};

void notes_open(struct notes *notes, const struct exec_context *context);
void notes_close(struct notes *notes);

/* Calls the function for each of the process's communicators. A poll must not block, so this
 * returns false, and calls nothing, if the list stays locked. */
bool notes_visit(void (*visit)(struct notes *notes, void *context), void *context);

/* Tells the other communicators of the wait that a tick has found, if it is a long one. */
void notes_tell_stall(struct notes *notes, const struct stall *stall);
/* Tells them of this communicator's failure, and returns arena_failure(). */
ferry_result notes_tell_failure(struct notes *notes);
/* Tells all communicators of the thread's latest error. */
void notes_tell_failed_start(void);

void notes_forget_after_fork(void);

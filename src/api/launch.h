/* Starts ops: one at once, or those that a group has collected. */
#pragma once

#include "comm/comm.h"

/* An op as the public calls hold it. On the heap it has a reference to its communicator, and one to
 * its device. */
struct user_op {
    union { /* first, so that the run's last reference frees the whole */
        struct run run;
        struct message message;
    };
    ferry_comm *comm;
    struct user_op *next_in_request;
    struct user_op *next_collected;
    struct user_op *next_rank; /* while launching: the first op of the next communicator */
    bool is_started;
};

/* Starts an op that is on the heap. On a failure the op has not started, and its `on_finish` is
 * never called. */
ferry_result launch_now(struct user_op *op);

/* Adds the op to this thread's collected ones. */
void launch_later(struct user_op *op);
/* Starts this thread's collected ops. One that cannot start completes with the failure. Besides the
 * end of a group, everything that waits must call this, as what it waits for may depend on them. */
void launch_collected(void);
/* Completes them without starting them. */
void launch_drop_collected(void);

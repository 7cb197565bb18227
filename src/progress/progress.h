/* Decides which thread polls a communicator. A thread that waits for an op polls by itself, which
 * saves a hand-over and a core. Otherwise the process's one progress thread polls, and so it is
 * also the watchdog of ops that nobody waits for. */
#pragma once

#include "sched/sched.h"

struct progress {
    struct sched *sched; /* the progress thread holds a reference to its owner while it polls */
    atomic_int pollers;  /* callers' threads; the progress thread stands back for them */
    /* The progress thread's lock guards these two. */
    bool is_enlisted;
    struct progress *next_enlisted;
    /* Only the progress thread uses these. */
    bool is_busy;
    int64_t next_watch;
};

/* Polls until the op has completed, or with NULL all ops, or until the deadline. */
void progress_wait(struct progress *progress, struct op *op, int64_t deadline);
/* Polls until the op has completed, or for one tick of the watchdog. Unlike a wait, it never asks a
 * driver whether its device is well, so Ferry's own threads may call it. */
void progress_poll(struct progress *progress, const struct op *op);

ferry_result progress_thread_start(void);
/* Has the progress thread poll the communicator until it has no ops left, and no graphs. */
void progress_thread_enlist(struct progress *progress);
/* Ends the watch over a communicator that has been destroyed. */
void progress_thread_discharge(struct progress *progress);
void progress_thread_forget_after_fork(void);

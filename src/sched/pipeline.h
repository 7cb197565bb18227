/* A pipeline takes one channel's runs through their stages, in order. All waiting for other ranks'
 * counters happens here, whatever the executor. Only the polling thread may use it. */
#pragma once

#include "op/run.h"
#include "wait/wait.h"

/* Where one stage is. */
struct cursor {
    struct run *run;     /* NULL when the stage has got through all its runs */
    int64_t first_chunk; /* of that run, or of the next */
    struct steps steps;
    struct step *next_step; /* NULL until the steps have been planned */
    struct wait wait;
};

struct pipeline {
    struct channel channel;
    struct watchdog *watchdog;
    struct header_set *headers; /* scratch for the header check; NULL for messages */
    struct run_list runs;
    _Atomic int64_t finished; /* the sequence number of the latest run that has finished */
    /* Counts that all readers of this rank's slots and headers are known to have reached. They save
     * fetching the readers' cache lines for every op. */
    int64_t known_counts[COUNTER_COUNT];
    struct wait last_wait; /* of the oldest run, for its device and then for the network */
    struct cursor cursors[STAGE_COUNT]; /* the owner gives those that it uses room for steps */
};

/* The run's sequence number must follow that of the run before it. */
void pipeline_add(struct pipeline *pipeline, struct run *run);

/* Runs what can run, and moves the runs that have finished to `done`. Each stage does at most one
 * chunk on the CPU, so that stages and channels take turns, and a chunk moves on while in cache. */
void pipeline_advance(struct pipeline *pipeline, struct run_list *done);

/* Sends a small run's data at once if nothing is ahead of it, so that the rest of the scheduler's
 * bookkeeping overlaps its flight. It completes nothing, so it calls no callback. */
void pipeline_start_early(struct pipeline *pipeline, const struct run *run);

/* These two do what the functions above would, for a collective whose data travels in the headers,
 * on one host and without a trace. The pipeline must be empty before. If the second returns false,
 * the run is still in the pipeline, and goes on with pipeline_advance. */
void pipeline_start_alone(struct pipeline *pipeline, struct run *run);
bool pipeline_finish_alone(struct pipeline *pipeline, struct run *run);

/* After a failure, finishes a collective whose data travels in the headers, if those have all come.
 * The run must be the oldest that has not completed. Returns whether it has its result. */
bool pipeline_finish_arrived(struct pipeline *pipeline, struct run *run);

/* Moves the oldest run to `done`. It must not have moved any chunk. */
void pipeline_cancel_first(struct pipeline *pipeline, struct run_list *done);

/* Models src/sched/pipeline.c. A pipeline holds one rank's runs on one channel. Each of its stages
 * is an actor, which works through those runs in order. */
#pragma once

#include "world.h"

void stages_open(void);
void stages_begin_trial(void);
void stages_close(void);

/* Appends the run to its pipeline, and sets its plan's sequence number. */
void stages_add_run(struct run *run);
/* Puts each stage at its first run, and adds the stages as actors. */
void stages_start_trial(void);

/* Takes every stage past the waits that are over. */
void stages_pass_waits(void);
/* Returns a hash of how far each stage has got. */
uint64_t stages_hash(void);

/* Starting the ranks of a job, and seeing that they end together. */
#pragma once

#include "base/error.h"

/* Puts a new job token into the environment, unless the one there is good enough. `is_for_one_job`
 * is false for a command that Ferry merely runs, as that may start any number of jobs. */
ferry_result launch_set_token(bool is_for_one_job);

/* Runs `rank_main` in `ranks` child processes that have torchrun's variables. Gives the exit status
 * of the first that fails (128 + its signal, if one ended it), or 0. */
int launch(int ranks, int (*rank_main)(void *context), void *context);

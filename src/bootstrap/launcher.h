/* Tells one run of a launcher from another. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Returns an id that is equal for the ranks that one run of torchrun, mpirun or srun has started on
 * this host. Returns 0 if no such launcher has started `size` ranks. */
uint64_t launcher_run_id(int size);
/* Returns true if such a launcher has started this process and `pid` as two of its tasks. Ranks
 * below one task, as in the shell of `srun --pty bash`, share the run's id and may still be of two
 * jobs. */
bool launcher_started_both(int size, int pid);

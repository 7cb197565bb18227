/* The numbers that a launcher gives its ranks in the environment. */
#pragma once

#include <stdbool.h>

/* Parses a rank. Gives -1 if `text` is NULL or is not a rank. */
int read_rank(const char *text);
/* Gives LOCAL_RANK, else MPI's local rank, else SLURM's. These three functions give -1 if there is
 * none. */
int find_local_rank(void);
int mpi_local_rank(void);
/* Gives -1 in a batch script, and where srun starts one task a host, as that task is usually a
 * launcher. */
int slurm_local_rank(void);

void set_number(const char *name, int value, bool overwrite);

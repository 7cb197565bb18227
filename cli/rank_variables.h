/* The numbers that a launcher gives its ranks in the environment. */
#pragma once

#include <stdbool.h>

/* -1 if `text` is NULL or no rank. */
int read_rank(const char *text);
/* LOCAL_RANK, else MPI's, else SLURM's. Each of the three gives -1 if there is none. */
int find_local_rank(void);
int mpi_local_rank(void);
/* A batch script has none. Nor has srun's one task a host, which is as a rule a launcher. */
int slurm_local_rank(void);

void set_number(const char *name, int value, bool overwrite);

#include "rank_variables.h"

#include "base/numbers.h"
#include "base/text.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

int read_rank(const char *text) {
    uint64_t number;
    return text && parse_number(text, &number) && number <= INT_MAX ? (int)number : -1;
}

/* The first of the two variables that holds a number, or -1. */
static int read_either(const char *name, const char *other) {
    int number = read_rank(getenv(name));
    return number >= 0 ? number : read_rank(getenv(other));
}

int mpi_local_rank(void) {
    return read_either("OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID");
}

int slurm_local_rank(void) {
    int local_rank = read_rank(getenv("SLURM_LOCALID"));
    if (local_rank != 0)
        return local_rank;
    /* The steps of sbatch's script and salloc's shell have no number, or one beyond INT_MAX. */
    if (getenv("SLURM_JOB_ID") && read_either("SLURM_STEP_ID", "SLURM_STEPID") < 0)
        return -1;
    int tasks = read_either("SLURM_STEP_NUM_TASKS", "SLURM_NTASKS");
    int hosts = read_either("SLURM_STEP_NUM_NODES", "SLURM_NNODES");
    return tasks > MAX(hosts, 1) ? 0 : -1;
}

int find_local_rank(void) {
    int rank = read_rank(getenv("LOCAL_RANK"));
    if (rank < 0)
        rank = mpi_local_rank();
    return rank < 0 ? slurm_local_rank() : rank;
}

void set_number(const char *name, int value, bool overwrite) {
    char text[16];
    snprintf(text, sizeof text, "%d", value);
    setenv(name, text, overwrite);
}

/* Which cores this process may use, and how many of them each rank gets. */
#pragma once

#include <sched.h>
#include <stdbool.h>
#include <stdint.h>

struct cores {
    cpu_set_t allowed;    /* see cores_of_process */
    int32_t quota;        /* whole cores that the strictest cgroup above the process grants */
    uint32_t cache_bytes; /* of one core's private cache; 0 if unknown */
};

/* Finds the union of the affinity masks of the process's threads, including the threads that GNU
 * OpenMP has yet to start. The caller's own mask would not do, as OMP_PROC_BIND pins each thread to
 * one core. Returns false if the masks cannot be read. */
bool cores_of_process(cpu_set_t *allowed);

/* Fills in `cores` for this process. `root` is a prefix for the cgroup files, "" outside tests. */
void cores_survey(const char *root, struct cores *cores);
/* Logs a warning, once a process, if `cores` allows only one core of a machine that has more. */
void cores_warn_if_alone(const struct cores *cores);

/* A communicator's share is the number of whole cores that it leaves this rank. A communicator adds
 * its share when it opens, and removes the same number when it closes. */
void cores_add_share(int share);
void cores_remove_share(int share);
/* Returns the least share among the open communicators, or INT_MAX if none is open. 0 means that
 * ranks outnumber cores. */
int cores_per_rank(void);

void cores_forget_after_fork(void);

/* The communicators of this user's processes, as their status pages show them at one moment. */
#pragma once

#include "inspect/inspect.h"

/* One rank of one communicator. */
struct member {
    int job; /* the lowest pid of the processes that communicators connect with this one */
    struct rank_status status;
};

/* The members are sorted by job, then by communicator with the largest first, then by rank. */
struct snapshot {
    struct member *members;
    size_t count, capacity;
    struct text other_builds; /* the pids of processes whose status pages this build cannot read */
};

/* Reads the status pages. No process is signalled, traced or made to wait. */
ferry_result snapshot_take(struct snapshot *snapshot);
void snapshot_free(struct snapshot *snapshot);

bool share_a_comm(const struct rank_status *a, const struct rank_status *b);

/* Reads the process's command line, with spaces between its words. */
void read_command(int pid, struct text *command);

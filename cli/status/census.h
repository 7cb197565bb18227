/* The communicators of this user's processes, as their status pages show them at one moment. */
#pragma once

#include "diag/status_page.h"

/* One rank of one communicator. Whatever the status page held, its counts and strings are in
 * bounds. */
struct member {
    int pid;
    int job; /* the lowest pid of the processes that communicators join to this one */
    bool is_stopped;
    enum status_entry_state state;
    int rank;
    uint64_t group_id;
    struct rank_map rank_map;
    struct ranks elsewhere;
    struct flight_record flight_record;
    char failure[MESSAGE_BYTES];
};

/* Sorted by job, then by communicator with the largest first, then by rank. */
struct census {
    struct member *members;
    size_t count, capacity;
    struct text other_builds; /* the pids of processes whose status pages this build cannot read */
};

/* Only reads: no process is signalled, traced or made to wait. */
ferry_result census_take(struct census *census);
void census_free(struct census *census);

bool share_a_group(const struct member *a, const struct member *b);

/* The process's command line, with spaces between its words. */
void read_command(int pid, struct text *command);

/* What `ferry status` says of one communicator, before it is printed as text or as JSON. */
#pragma once

#include "status/snapshot.h"

struct comm_view {
    const struct rank_map *rank_map;
    bool is_starting;
    const char *failure;    /* or NULL */
    struct ranks elsewhere; /* on other hosts */
    unsigned capabilities;
    struct ranks at_fault;
    const char *culprit; /* in a group on several hosts, what the first at fault is doing */
    bool is_deadlocked;
    const struct rank_status *ranks[FERRY_MAX_RANKS]; /* NULL if no process here has that rank */
};

/* Views the communicator of `*next`, and advances `*next` to the following communicator. */
void view_comm(struct comm_view *view, const struct member **next, const struct member *end);
/* Returns the word for the rank's state, such as "waiting". */
const char *rank_state_name(const struct comm_view *view, int rank);

void print_status_text(const struct snapshot *snapshot);
void print_status_json(const struct snapshot *snapshot);

/* What `ferry status` says of one communicator, before it is put as text or as JSON. */
#pragma once

#include "status/census.h"

struct rank_view {
    const struct member *member; /* NULL if no process here has that rank */
    const char *state;
    const struct op_record *current, *last_finished; /* NULL if there is none */
    struct ranks awaited;
    double waited, since_last_finished; /* in seconds */
};

struct group_view {
    const struct rank_map *rank_map;
    bool is_starting;
    const char *failure;    /* or NULL */
    struct ranks elsewhere; /* on other hosts */
    struct ranks at_fault;
    bool is_deadlocked;
    struct rank_view ranks[FERRY_MAX_RANKS];
};

/* Views the communicator of `*next`, and moves that on to the next communicator. */
void view_group(struct group_view *view, const struct member **next, const struct member *end);

void print_status_text(const struct census *census);
void print_status_json(const struct census *census);

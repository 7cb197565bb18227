/* How messages name a communicator and its ranks: by the ranks' numbers in the whole job. */
#pragma once

#include "base/ranks.h"
#include "base/text.h"

enum { GROUP_NAME_BYTES = 64 };

struct group {
    int size;
    bool is_part; /* of a job, so that messages must say which */
    int job_ranks[FERRY_MAX_RANKS];
    char name[GROUP_NAME_BYTES];
};

/* `job_ranks` and `name` may be NULL. */
void group_init(struct group *group, int size, const int *job_ranks, const char *name);

/* A number that is no rank of the group stays as it is. */
static inline int job_rank(const struct group *group, int rank) {
    return rank >= 0 && rank < group->size ? group->job_ranks[rank] : rank;
}

/* The reverse, or -1. */
int find_job_rank(const struct group *group, int number);

/* "rank 2", "ranks 0, 1 and 3", "ranks 0 to 7 and 9". */
void text_add_ranks(struct text *text, const struct group *group, struct ranks ranks);
/* In the group's own order: "[2, 0]", "[0 to 7, 9]". A long list ends in "...". */
enum { MEMBERS_TEXT_BYTES = 384 };
void text_add_members(struct text *text, const struct group *group);
/* Equal for groups with the same members in the same order. */
uint64_t group_hash(const struct group *group);
/* "group \"tp\" of ranks 0 and 1". */
void text_add_group(struct text *text, const struct group *group);

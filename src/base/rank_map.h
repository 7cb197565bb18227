/* How messages name a communicator and its ranks: by the ranks' numbers in the whole job. */
#pragma once

#include "base/ranks.h"
#include "base/text.h"

enum { COMM_NAME_BYTES = 64 };

struct rank_map {
    int size;
    bool is_part; /* of a job, so that messages must say which */
    int global_ranks[FERRY_MAX_RANKS];
    char name[COMM_NAME_BYTES];
};

/* `global_ranks` and `name` may be NULL. */
void rank_map_init(struct rank_map *rank_map, int size, const int *global_ranks, const char *name);

/* A number that is no rank of the group stays as it is. */
static inline int global_rank(const struct rank_map *rank_map, int rank) {
    return rank >= 0 && rank < rank_map->size ? rank_map->global_ranks[rank] : rank;
}

/* The reverse, or -1. */
int find_global_rank(const struct rank_map *rank_map, int number);

/* "rank 2", "ranks 0, 1 and 3", "ranks 0 to 7 and 9". */
void text_add_ranks(struct text *text, const struct rank_map *rank_map, struct ranks ranks);
/* In the group's own order: "[2, 0]", "[0 to 7, 9]". A long list ends in "...". */
enum { MEMBERS_TEXT_BYTES = 384 };
void text_add_members(struct text *text, const struct rank_map *rank_map);
/* Equal for groups with the same members in the same order. */
uint64_t rank_map_hash(const struct rank_map *rank_map);
/* "group \"tp\" of ranks 0 and 1". */
void text_add_comm(struct text *text, const struct rank_map *rank_map);

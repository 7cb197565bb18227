/* Maps a communicator's ranks to global ranks, their numbers in the whole job, which messages
 * use. */
#pragma once

#include "base/ranks.h"
#include "base/text.h"

enum { COMM_NAME_BYTES = 64 };

struct rank_map {
    int size;
    /* True if the job has other communicators, so that messages must name this one. */
    bool is_part;
    int global_ranks[FERRY_MAX_RANKS];
    char name[COMM_NAME_BYTES];
};

/* `global_ranks` and `name` may be NULL. */
void rank_map_init(struct rank_map *rank_map, int size, const int *global_ranks, const char *name);

/* Returns the global rank of `rank`, or `rank` itself if it is out of range. */
static inline int global_rank(const struct rank_map *rank_map, int rank) {
    return rank >= 0 && rank < rank_map->size ? rank_map->global_ranks[rank] : rank;
}

/* Returns the rank that has the global rank `number`, or -1. */
int find_global_rank(const struct rank_map *rank_map, int number);

/* Appends sorted global ranks: "rank 2", "ranks 0, 1 and 3", "ranks 0 to 7 and 9". */
void text_add_ranks(struct text *text, const struct rank_map *rank_map, struct ranks ranks);
enum { MEMBERS_TEXT_BYTES = 384 };
/* Appends the global ranks in rank order: "[2, 0]", "[0 to 7, 9]". A long list ends in "...". */
void text_add_members(struct text *text, const struct rank_map *rank_map);
/* Returns a hash that is equal for communicators with the same members in the same order. */
uint64_t rank_map_hash(const struct rank_map *rank_map);
/* Appends the communicator's name and ranks: group "tp" of ranks 0 and 1. */
void text_add_comm(struct text *text, const struct rank_map *rank_map);
/* Adds " (in ...)" with that name, if the communicator has only some of the job's ranks. */
void text_add_subgroup(struct text *text, const struct rank_map *rank_map);

#include "base/rank_map.h"

#include "base/random.h"

#include <stdio.h>

void rank_map_init(struct rank_map *rank_map, int size, const int *global_ranks, const char *name) {
    *rank_map = (struct rank_map){.size = size, .is_part = global_ranks || (name && *name)};
    for (int rank = 0; rank < size; rank++)
        rank_map->global_ranks[rank] = global_ranks ? global_ranks[rank] : rank;
    snprintf(rank_map->name, sizeof rank_map->name, "%s", name ? name : "");
}

int find_global_rank(const struct rank_map *rank_map, int number) {
    for (int rank = 0; rank < rank_map->size; rank++)
        if (rank_map->global_ranks[rank] == number)
            return rank;
    return -1;
}

static int sort_global_ranks(const struct rank_map *rank_map, struct ranks ranks, int *sorted) {
    int count = 0;
    FOR_EACH_RANK (rank, ranks) {
        int number = global_rank(rank_map, rank), at = count++;
        for (; at > 0 && sorted[at - 1] > number; at--)
            sorted[at] = sorted[at - 1];
        sorted[at] = number;
    }
    return count;
}

/* Returns where the run of consecutive numbers that starts at `first` ends. A run of fewer than
 * four is written out, so it counts as ending at `first`. */
static int end_of_run(const int *numbers, int count, int first) {
    int last = first;
    while (last + 1 < count && numbers[last + 1] == (int64_t)numbers[last] + 1)
        last++;
    return last - first < 3 ? first : last;
}

void text_add_ranks(struct text *text, const struct rank_map *rank_map, struct ranks ranks) {
    int sorted[FERRY_MAX_RANKS] = {0};
    int count = sort_global_ranks(rank_map, ranks, sorted);
    text_add(text, count > 1 ? "ranks " : "rank ");
    for (int first = 0, last; first < count; first = last + 1) {
        last = end_of_run(sorted, count, first);
        text_add(text, "%s%d", !first ? "" : last + 1 < count ? ", " : " and ", sorted[first]);
        if (last > first)
            text_add(text, " to %d", sorted[last]);
    }
}

void text_add_members(struct text *text, const struct rank_map *rank_map) {
    const int *members = rank_map->global_ranks;
    size_t limit = text->length + MEMBERS_TEXT_BYTES - sizeof ", -2147483648 to -2147483645, ...]";
    int first = 0;
    text_add(text, "[");
    for (int last; first < rank_map->size && text->length < limit; first = last + 1) {
        last = end_of_run(members, rank_map->size, first);
        text_add(text, "%s%d", first ? ", " : "", members[first]);
        if (last > first)
            text_add(text, " to %d", members[last]);
    }
    text_add(text, first < rank_map->size ? ", ...]" : "]");
}

uint64_t rank_map_hash(const struct rank_map *rank_map) {
    uint64_t hash = 0;
    for (int rank = 0; rank < rank_map->size; rank++) {
        char number[16];
        snprintf(number, sizeof number, "%d", rank_map->global_ranks[rank]);
        hash = fingerprint(hash, number);
    }
    return hash;
}

void text_add_comm(struct text *text, const struct rank_map *rank_map) {
    text_add(text, *rank_map->name ? "group " : "the group");
    if (*rank_map->name)
        text_add_quoted(text, rank_map->name);
    text_add(text, " of ");
    text_add_ranks(text, rank_map, all_ranks(rank_map->size));
}

void text_add_subgroup(struct text *text, const struct rank_map *rank_map) {
    if (!rank_map->is_part)
        return;
    text_add(text, " (in ");
    text_add_comm(text, rank_map);
    text_add(text, ")");
}

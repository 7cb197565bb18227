#include "base/group.h"

#include "base/random.h"

#include <stdio.h>

void group_init(struct group *group, int size, const int *job_ranks, const char *name) {
    *group = (struct group){.size = size, .is_part = job_ranks || (name && *name)};
    for (int rank = 0; rank < size; rank++)
        group->job_ranks[rank] = job_ranks ? job_ranks[rank] : rank;
    snprintf(group->name, sizeof group->name, "%s", name ? name : "");
}

int find_job_rank(const struct group *group, int number) {
    for (int rank = 0; rank < group->size; rank++)
        if (group->job_ranks[rank] == number)
            return rank;
    return -1;
}

static int sort_job_ranks(const struct group *group, struct ranks ranks, int64_t *sorted) {
    int count = 0;
    FOR_EACH_RANK (rank, ranks) {
        int number = job_rank(group, rank), at = count++;
        for (; at > 0 && sorted[at - 1] > number; at--)
            sorted[at] = sorted[at - 1];
        sorted[at] = number;
    }
    return count;
}

void text_add_ranks(struct text *text, const struct group *group, struct ranks ranks) {
    int64_t sorted[FERRY_MAX_RANKS];
    int count = sort_job_ranks(group, ranks, sorted);
    text_add(text, count > 1 ? "ranks " : "rank ");
    for (int first = 0, last; first < count; first = last + 1) {
        last = first;
        while (last + 1 < count && sorted[last + 1] == sorted[last] + 1)
            last++;
        if (last - first < 3)
            last = first;
        text_add(text, "%s%d", !first ? "" : last + 1 < count ? ", " : " and ", (int)sorted[first]);
        if (last > first)
            text_add(text, " to %d", (int)sorted[last]);
    }
}

void text_add_members(struct text *text, const struct group *group) {
    const int *members = group->job_ranks;
    size_t limit = text->length + MEMBERS_TEXT_BYTES - sizeof ", -2147483648 to -2147483645, ...]";
    int first = 0;
    text_add(text, "[");
    for (int last; first < group->size && text->length < limit; first = last + 1) {
        last = first;
        while (last + 1 < group->size && members[last + 1] == (int64_t)members[last] + 1)
            last++;
        if (last - first < 3)
            last = first;
        text_add(text, "%s%d", first ? ", " : "", members[first]);
        if (last > first)
            text_add(text, " to %d", members[last]);
    }
    text_add(text, first < group->size ? ", ...]" : "]");
}

uint64_t group_hash(const struct group *group) {
    uint64_t hash = 0;
    for (int rank = 0; rank < group->size; rank++) {
        char number[16];
        snprintf(number, sizeof number, "%d", group->job_ranks[rank]);
        hash = fingerprint(hash, number);
    }
    return hash;
}

void text_add_group(struct text *text, const struct group *group) {
    text_add(text, *group->name ? "group " : "the group");
    if (*group->name)
        text_add_quoted(text, group->name);
    text_add(text, " of ");
    text_add_ranks(text, group, all_ranks(group->size));
}

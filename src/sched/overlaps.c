#include "sched/overlaps.h"

#include <search.h>

/* Receives that overlap, directly or through others. Clusters do not overlap each other. In a
 * cluster's list, every receive comes after the earlier ones that it overlaps. */
struct cluster {
    struct span span; /* first, so that a span can be the key of a search */
    TAILQ_HEAD(cluster_members, overlap) members;
    size_t count;
};

/* Spans that overlap compare equal. */
static int compare(const void *left, const void *right) {
    const struct span *a = left, *b = right;
    return a->end <= b->begin ? -1 : b->end <= a->begin;
}

static struct span hull(struct span a, struct span b) {
    return (struct span){MIN(a.begin, b.begin), MAX(a.end, b.end)};
}

/* Returns the larger cluster, with the members of both. */
static struct cluster *merge(struct cluster *a, struct cluster *b) {
    struct cluster *larger = a->count >= b->count ? a : b, *smaller = larger == a ? b : a;
    struct overlap *member;
    TAILQ_FOREACH (member, &smaller->members, in_cluster)
        member->cluster = larger;
    TAILQ_CONCAT(&larger->members, &smaller->members, in_cluster);
    larger->count += smaller->count;
    larger->span = hull(a->span, b->span);
    free(smaller);
    return larger;
}

static ferry_result insert(struct overlaps *overlaps, struct overlap *receive) {
    struct cluster *cluster = malloc(sizeof *cluster), **found;
    if (!cluster)
        return fail_system("cannot allocate a call");
    *cluster = (struct cluster){receive->span, TAILQ_HEAD_INITIALIZER(cluster->members), 0};
    while ((found = tsearch(cluster, &overlaps->clusters, compare)) && *found != cluster) {
        struct cluster *other = *found;
        tdelete(other, &overlaps->clusters, compare);
        cluster = merge(other, cluster);
    }
    if (!found) {
        free(cluster);
        return fail_system("cannot allocate a call");
    }
    receive->cluster = cluster;
    cluster->count++;
    TAILQ_INSERT_TAIL(&cluster->members, receive, in_cluster);
    return FERRY_OK;
}

static void find_blocker(struct overlap *receive) {
    struct overlap *earlier = receive;
    while ((earlier = TAILQ_PREV(earlier, cluster_members, in_cluster)) &&
           !spans_overlap(earlier->span, receive->span))
        continue;
    receive->blocker = earlier;
    if (earlier)
        LIST_INSERT_HEAD(&earlier->blocked, receive, in_blocker);
}

ferry_result overlaps_add(struct overlaps *overlaps, struct overlap *receive, struct span span) {
    *receive = (struct overlap){.span = span};
    if (span.begin == span.end)
        return FERRY_OK;
    if (!overlaps->clusters && !overlaps->lone) {
        overlaps->lone = receive;
        return FERRY_OK;
    }
    if (overlaps->lone)
        TRY(insert(overlaps, overlaps->lone));
    overlaps->lone = NULL;
    TRY(insert(overlaps, receive));
    find_blocker(receive);
    return FERRY_OK;
}

void overlaps_remove(struct overlaps *overlaps, struct overlap *receive,
                     struct overlap_list *released) {
    struct cluster *cluster = receive->cluster;
    if (overlaps->lone == receive)
        overlaps->lone = NULL;
    if (!cluster)
        return;
    if (receive->blocker)
        LIST_REMOVE(receive, in_blocker);
    TAILQ_REMOVE(&cluster->members, receive, in_cluster);
    for (struct overlap *later; (later = LIST_FIRST(&receive->blocked));) {
        LIST_REMOVE(later, in_blocker);
        find_blocker(later);
        if (!later->blocker)
            LIST_INSERT_HEAD(released, later, in_blocker);
    }
    if (--cluster->count)
        return;
    tdelete(cluster, &overlaps->clusters, compare);
    free(cluster);
}

void overlaps_free(struct overlaps *overlaps) {
    tdestroy(overlaps->clusters, free);
}

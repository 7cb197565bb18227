/* Receives into the same memory must complete in posting order. This finds the earlier receive that
 * holds a new one back. It searches only among the receives that overlap, directly or not. */
#pragma once

#include "op/run.h"

/* One receive's place in the index. */
struct overlap {
    struct span span;
    struct cluster *cluster; /* NULL unless it is in the tree */
    TAILQ_ENTRY(overlap) in_cluster;
    struct overlap *blocker; /* the latest earlier receive that overlaps it, or NULL */
    LIST_ENTRY(overlap) in_blocker;
    LIST_HEAD(overlap_list, overlap) blocked;
};

/* All zeros is an empty index. */
struct overlaps {
    void *clusters;       /* a tree of tsearch */
    struct overlap *lone; /* the only receive, which stays out of the tree to save allocating */
};

/* Sets the receive's `blocker`. */
ferry_result overlaps_add(struct overlaps *overlaps, struct overlap *receive, struct span span);
/* Moves the receives that nothing holds back any more to `released`. */
void overlaps_remove(struct overlaps *overlaps, struct overlap *receive,
                     struct overlap_list *released);
void overlaps_free(struct overlaps *overlaps);

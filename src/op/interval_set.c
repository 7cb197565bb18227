#include "op/interval_set.h"

#include "base/numbers.h"

static uintptr_t gap_between(struct span a, struct span b) {
    uintptr_t begin = MAX(a.begin, b.begin), end = MIN(a.end, b.end);
    return begin > end ? begin - end : 0;
}

void interval_set_add(struct interval_set *set, struct span span) {
    if (span.begin >= span.end)
        return;
    struct span *nearest = set->spans;
    for (int at = 1; at < set->count; at++)
        if (gap_between(set->spans[at], span) < gap_between(*nearest, span))
            nearest = &set->spans[at];
    if (set->count < (int)COUNT_OF(set->spans) && (!set->count || gap_between(*nearest, span)))
        set->spans[set->count++] = span;
    else
        *nearest = (struct span){MIN(nearest->begin, span.begin), MAX(nearest->end, span.end)};
}

bool interval_set_overlaps(const struct interval_set *set, struct span span) {
    for (int at = 0; at < set->count; at++)
        if (spans_overlap(set->spans[at], span))
            return true;
    return false;
}

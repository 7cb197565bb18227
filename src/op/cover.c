#include "op/cover.h"

#include "base/numbers.h"

static uintptr_t gap_between(struct span a, struct span b) {
    uintptr_t begin = MAX(a.begin, b.begin), end = MIN(a.end, b.end);
    return begin > end ? begin - end : 0;
}

void cover_add(struct cover *cover, struct span span) {
    if (span.begin >= span.end)
        return;
    struct span *nearest = cover->spans;
    for (int at = 1; at < cover->count; at++)
        if (gap_between(cover->spans[at], span) < gap_between(*nearest, span))
            nearest = &cover->spans[at];
    if (cover->count < (int)COUNT_OF(cover->spans) &&
        (!cover->count || gap_between(*nearest, span)))
        cover->spans[cover->count++] = span;
    else
        *nearest = (struct span){MIN(nearest->begin, span.begin), MAX(nearest->end, span.end)};
}

bool cover_overlaps(const struct cover *cover, struct span span) {
    for (int at = 0; at < cover->count; at++)
        if (spans_overlap(cover->spans[at], span))
            return true;
    return false;
}

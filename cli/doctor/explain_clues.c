#include "doctor/explain_clues.h"

#include "base/numbers.h"

#include <assert.h>
#include <string.h>

enum { LONGEST_TRACE = 100 };

static uint32_t hash(uint32_t start) {
    return start * 0x9e3779b1U >> (32 - HASH_BITS);
}

static int record_number(const struct clues *clues, const struct clue *clue) {
    int number = 0;
    while (number < clues->count && clues->records[number].clue != clue)
        number++;
    return number;
}

const struct clue_record *clues_find(const struct clues *clues, const struct clue *clue) {
    int number = record_number(clues, clue);
    return number < clues->count && clues->records[number].count ? &clues->records[number] : NULL;
}

static bool is_excepted(const struct clue *clue, const struct hit *hit) {
    for (const char *const *sign = clue->signs; *sign; sign++)
        if (**sign == '!' && pattern_covers(*sign + 1, hit->squeezed, hit->begin))
            return true;
    return false;
}

static bool is_news(const struct clue_record *record, const char *device) {
    for (int i = 0; i < record->count; i++)
        if (strcmp(record->sightings[i].device, device) == 0)
            return false;
    return true;
}

/* Gives the sighting of the clue's `after` that is still in force, or NULL. */
static const struct sighting *find_opening(const struct clues *clues, const struct clue *clue) {
    const struct clue_record *after = clues_find(clues, clue->after);
    const struct clue_record *until = clues_find(clues, clue->until);
    if (!after || (until && until->sightings->place.offset > after->sightings->place.offset))
        return NULL;
    uint64_t lines = clues->counted.line_feeds - after->sightings->place.line_feeds;
    return lines <= LONGEST_TRACE ? after->sightings : NULL;
}

static void note_hit(struct clues *clues, struct clue_record *record, const struct hit *hit) {
    const struct clue *clue = record->clue;
    if (is_excepted(clue, hit))
        return;
    clues->counted = text_place(hit->window, clues->counted, hit->squeezed->origins[hit->begin]);
    if (clue->after) {
        const struct sighting *opening = find_opening(clues, clue);
        if (!opening)
            return;
        record->opening = *opening;
    }
    struct sighting sighting = {.place = clues->counted};
    if (clue->per_device)
        find_device(hit, &sighting);
    if (record->keeps_latest)
        record->count = 0;
    if (!is_news(record, sighting.device))
        return;
    quote_line(hit, &sighting);
    record->sightings[record->count++] = sighting;
}

/* A log may repeat one line without end, so a clue that has its sightings is not matched again. */
static bool has_enough(const struct clue_record *record) {
    return !record->keeps_latest && record->count == (record->clue->per_device ? MAX_SIGHTINGS : 1);
}

static void search_window(const struct window *window, void *context) {
    struct clues *clues = context;
    struct squeezed *squeezed = &clues->squeezed;
    squeeze(squeezed, window);
    clues->has_text |= squeezed->length > 0;
    clues->counted = window->start;
    for (size_t at = squeezed->from, to = squeezed->to; at < to; at++) {
        uint32_t start;
        memcpy(&start, squeezed->text + at, sizeof start);
        for (int n = clues->first_sign[hash(start)]; n; n = clues->signs[n].next) {
            const struct indexed_sign *sign = &clues->signs[n];
            struct clue_record *record = &clues->records[sign->record];
            if (sign->start != start || has_enough(record))
                continue;
            const char *end = pattern_match(sign->pattern, squeezed->text + at);
            if (end)
                note_hit(clues, record,
                         &(struct hit){window, squeezed, at, (size_t)(end - squeezed->text)});
        }
    }
}

static void index_clue(struct clues *clues, const struct clue *clue, bool keeps_latest) {
    if (!clue || record_number(clues, clue) < clues->count)
        return;
    assert(clues->count < MAX_CLUES);
    uint16_t record = (uint16_t)clues->count++;
    clues->records[record].clue = clue;
    clues->records[record].keeps_latest = keeps_latest;
    for (const char *const *sign = clue->signs; *sign; sign++) {
        if (**sign == '!')
            continue;
        assert(clues->sign_count < MAX_SIGNS);
        uint32_t start = pattern_start(*sign);
        uint16_t *first = &clues->first_sign[hash(start)];
        clues->signs[++clues->sign_count] = (struct indexed_sign){*sign, start, record, *first};
        *first = clues->sign_count;
    }
}

void clues_begin(struct clues *clues) {
    memset(clues, 0, sizeof *clues);
    clues->reader.take = search_window;
    clues->reader.context = clues;
    for (size_t row = 0; row < known_failure_count; row++) {
        const struct known_failure *failure = &known_failures[row];
        index_clue(clues, failure->clue, false);
        index_clue(clues, failure->clue->after, true);
        index_clue(clues, failure->clue->until, true);
        index_clue(clues, failure->also, false);
        for (int i = 0; i < MAX_UNLESS; i++)
            index_clue(clues, failure->unless[i], false);
    }
}

uint64_t clues_line_number(const struct clues *clues, const struct sighting *sighting) {
    const struct place *place = &sighting->place;
    return 1 + (clues->reader.end.line_feeds ? place->line_feeds : place->returns);
}

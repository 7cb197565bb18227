#include "doctor/explain_clues.h"

#include "base/numbers.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>

enum { LONGEST_TRACE = 100, NEAR_BYTES = 250 };
_Static_assert(EVIDENCE_BYTES <= (int)LINE_CONTEXT, "a line's parts overlap by enough");

struct span {
    const char *begin, *end;
};

static uint32_t hash_start(const char *text) {
    uint32_t word;
    _Static_assert(sizeof word == SHORTEST_FRAGMENT, "every fragment fills it");
    memcpy(&word, text, sizeof word);
    return word * 0x9e3779b1U >> (32 - HASH_BITS);
}

static bool contains(struct span span, const char *text) {
    return memmem(span.begin, (size_t)(span.end - span.begin), text, strlen(text));
}

/* Gives the whole line if it is short, and else whole characters on both sides of `at`. */
static struct span surroundings(const struct line *line, size_t at) {
    size_t end = MIN(line->length, at - MIN(at, NEAR_BYTES) + EVIDENCE_BYTES);
    size_t begin = end - MIN(end, EVIDENCE_BYTES);
    while ((line->text[begin] & 0xc0) == 0x80)
        begin++;
    while (end < line->length && (line->text[end] & 0xc0) == 0x80)
        end--;
    return (struct span){line->text + begin, line->text + end};
}

/* Gives the length of the address whose dot is at `dot`, or 0. A domain has 4 or 5 digits. */
static size_t address_length(struct span span, const char *dot) {
    static const char shape[] = "hhhh:hh:hh.h";
    const size_t length = sizeof shape - 1;
    if (dot - span.begin < (ptrdiff_t)length - 2 || span.end - dot < 2)
        return 0;
    const char *begin = dot + 2 - length;
    for (size_t i = 0; i < length; i++)
        if (shape[i] == 'h' ? !isxdigit((uint8_t)begin[i]) : begin[i] != shape[i])
            return 0;
    if (dot[-2] > '1' || dot[1] > '7' || (dot + 2 < span.end && isalnum((uint8_t)dot[2])))
        return 0;
    return length + (begin > span.begin && isdigit((uint8_t)begin[-1]));
}

/* Finds the PCI address in a line. The kernel puts it before its complaint, and the runtime
 * after. */
static void find_device(struct span span, const char *fragment, struct sighting *sighting) {
    *sighting->device = 0;
    for (const char *dot = span.begin; (dot = memchr(dot, '.', (size_t)(span.end - dot))); dot++) {
        if (dot > fragment && *sighting->device)
            return;
        size_t length = address_length(span, dot);
        for (size_t i = 0; i < length; i++)
            sighting->device[i] = (char)tolower((uint8_t)(dot + 2 - length)[i]);
        if (length)
            sighting->device[length] = 0;
    }
}

static void quote(const struct line *line, struct span span, struct sighting *sighting) {
    bool cut_before = span.begin > line->text, cut_after = span.end < line->text + line->length;
    while (span.begin < span.end && *span.begin == ' ')
        span.begin++;
    while (span.begin < span.end && span.end[-1] == ' ')
        span.end--;
    snprintf(sighting->text, sizeof sighting->text, "%s%.*s%s", cut_before ? "..." : "",
             (int)(span.end - span.begin), span.begin, cut_after ? "..." : "");
    sighting->line_feeds = line->line_feeds;
    sighting->returns = line->returns;
}

static bool is_news(const struct clues *clues, enum clue clue, const char *device) {
    for (int i = 0; i < clues->counts[clue]; i++)
        if (strcmp(clues->sightings[clue][i].device, device) == 0)
            return false;
    return true;
}

/* Whether a clue needs no more sightings, as a log may repeat one line without end. One is enough,
 * except for the drivers' lines about single cards. */
static bool has_enough(const struct clues *clues, enum clue clue) {
    bool for_each_device = clue == CLUE_SMALL_BAR || clue == CLUE_P2P_REFUSED ||
                           clue == CLUE_GPU_FAULT || clue == CLUE_COREDUMP;
    return clue != CLUE_KERNEL_SHORTAGE &&
           clues->counts[clue] == (for_each_device ? MAX_SIGHTINGS : 1);
}

static bool is_in_shortage(const struct clues *clues, const struct line *line) {
    return clues->in_shortage && line->line_feeds - clues->shortage.line_feeds <= LONGEST_TRACE;
}

static void note_sign(struct clues *clues, const struct sign *sign, const struct line *line,
                      size_t at) {
    struct span span = surroundings(line, at);
    bool is_frame = sign->clue == CLUE_XE_EXPORT || sign->clue == CLUE_XE_POPULATE;
    if ((sign->with && !contains(span, sign->with)) ||
        (sign->without && contains(span, sign->without)) ||
        (is_frame && !is_in_shortage(clues, line)))
        return;
    if (sign->clue == CLUE_KERNEL_SHORTAGE || sign->clue == CLUE_TRACE_END) {
        clues->in_shortage = sign->clue == CLUE_KERNEL_SHORTAGE;
        quote(line, span, &clues->shortage);
        return;
    }
    struct sighting sighting;
    find_device(span, line->text + at, &sighting);
    if (!is_news(clues, sign->clue, sighting.device))
        return;
    /* Quote the shortage whose call trace has the export, if any has. */
    if (is_frame && !clues->counts[CLUE_XE_EXPORT]) {
        clues->sightings[CLUE_KERNEL_SHORTAGE][0] = clues->shortage;
        clues->counts[CLUE_KERNEL_SHORTAGE] = 1;
    }
    quote(line, span, &sighting);
    clues->sightings[sign->clue][clues->counts[sign->clue]++] = sighting;
}

static void search_line(const struct line *line, void *context) {
    struct clues *clues = context;
    for (size_t at = line->from, to = line->to; at < to; at++) {
        const char *here = line->text + at;
        for (int n = clues->first_sign[hash_start(here)]; n; n = clues->next_sign[n])
            if (!has_enough(clues, signs[n - 1].clue) && clues->lengths[n] <= line->length - at &&
                memcmp(here, signs[n - 1].fragment, clues->lengths[n]) == 0)
                note_sign(clues, &signs[n - 1], line, at);
    }
}

void clues_begin(struct clues *clues) {
    memset(clues, 0, sizeof *clues);
    clues->reader.take = search_line;
    clues->reader.context = clues;
    for (size_t n = 1; n <= sign_count; n++) {
        uint8_t *first = &clues->first_sign[hash_start(signs[n - 1].fragment)];
        clues->lengths[n] = strlen(signs[n - 1].fragment);
        clues->next_sign[n] = *first;
        *first = (uint8_t)n;
    }
}

uint64_t clues_line_number(const struct clues *clues, const struct sighting *sighting) {
    return 1 + (clues->reader.line.line_feeds ? sighting->line_feeds : sighting->returns);
}

#include "doctor/explain_patterns.h"

#include "base/numbers.h"

#include <string.h>

_Static_assert(WINDOW_BYTES + 8 <= UINT16_MAX, "an origin has 16 bits");

static size_t add_visible(struct squeezed *squeezed, size_t length, const struct window *window,
                          size_t begin, size_t end) {
    for (size_t at = begin; at < end; at++) {
        uint8_t c = (uint8_t)window->text[at];
        squeezed->text[length] = (char)c;
        squeezed->origins[length] = (uint16_t)at;
        length += c > ' ' && c <= '~';
    }
    return length;
}

void squeeze(struct squeezed *squeezed, const struct window *window) {
    squeezed->from = add_visible(squeezed, 0, window, 0, window->from);
    squeezed->to = add_visible(squeezed, squeezed->from, window, window->from, window->to);
    squeezed->length = add_visible(squeezed, squeezed->to, window, window->to, window->length);
    memset(squeezed->text + squeezed->length, 0, PATTERN_START);
}

uint32_t pattern_start(const char *pattern) {
    char characters[PATTERN_START] = {0};
    for (size_t count = 0; count < PATTERN_START && *pattern; pattern++)
        if (*pattern != ' ')
            characters[count++] = *pattern;
    uint32_t word;
    _Static_assert(sizeof word == PATTERN_START, "the characters fill it");
    memcpy(&word, characters, sizeof word);
    return word;
}

static bool is_gap(const char *pattern) {
    return pattern[0] == '%' && pattern[1] == 's';
}

/* Matches the pattern up to its first gap. */
static const char *match_piece(const char *pattern, const char *text) {
    for (; *pattern && !is_gap(pattern); pattern++) {
        if (*pattern == '%') {
            size_t digits = strspn(text, *++pattern == 'g' ? "0123456789." : "0123456789");
            if (!digits)
                return NULL;
            text += digits;
        } else if (*pattern != ' ' && *pattern != *text++) {
            return NULL;
        }
    }
    return text;
}

const char *pattern_match(const char *pattern, const char *text) {
    const char *end = match_piece(pattern, text);
    while (end && (pattern = strstr(pattern, "%s"))) {
        pattern += strlen("%s");
        text = end;
        end = NULL;
        for (size_t gap = 0; !end && gap <= LONGEST_GAP && text[gap]; gap++)
            end = match_piece(pattern, text + gap);
    }
    return end;
}

bool pattern_covers(const char *pattern, const struct squeezed *squeezed, size_t at) {
    const char *target = squeezed->text + at;
    for (const char *start = target - MIN(at, LONGEST_GAP);
         (start = memchr(start, *pattern, (size_t)(target + 1 - start))); start++) {
        const char *end = pattern_match(pattern, start);
        if (end && end > target)
            return true;
    }
    return false;
}

/* Matches patterns in a log with its spaces and line ends left out, so that it makes no difference
 * where a terminal wrapped a line.
 *
 * A pattern is written like the format that prints the message: %d stands for digits, %g for digits
 * and dots, and %s for up to LONGEST_GAP characters of anything. Its spaces are ignored, and its
 * first PATTERN_START other characters must be plain. */
#pragma once

#include "doctor/explain_text.h"

enum { PATTERN_START = 4, LONGEST_GAP = 200 };

/* The visible ASCII characters of a window. A NUL follows them. */
struct squeezed {
    char text[WINDOW_BYTES + 16];
    uint16_t origins[WINDOW_BYTES + 16]; /* each one's index in the window */
    size_t from, to, length;             /* as in the window */
};

void squeeze(struct squeezed *squeezed, const struct window *window);
/* Gives the first PATTERN_START characters that a match has, as they lie in memory. */
uint32_t pattern_start(const char *pattern);
/* Gives the end of a match that starts at `text`, or NULL. */
const char *pattern_match(const char *pattern, const char *text);
/* Whether the character `at` is part of a match. */
bool pattern_covers(const char *pattern, const struct squeezed *squeezed, size_t at);

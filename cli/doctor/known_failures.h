/* What --explain knows: one table of failures, each with the text that shows it. */
#pragma once

#include "doctor/findings.h"

/* Something that a log may show, in any of several wordings. */
struct clue {
    /* Patterns as in explain_patterns.h; NULL ends them. One that starts with "!" is an exception:
     * no sign counts where it starts inside a match of that. */
    const char *const *signs;
    /* A driver's line about one card, which is reported once for each PCI address. */
    bool per_device;
    /* If set, the clue counts only shortly after `after`, and not once `until` has followed. */
    const struct clue *after, *until;
};

enum { MAX_UNLESS = 4 };

struct known_failure {
    const char *id;
    enum severity severity;
    enum certainty certainty;
    /* The row fits a log that has `clue` and `also` anywhere, and none of `unless`. */
    const struct clue *clue, *also, *unless[MAX_UNLESS];
    /* The row is reported only if no finding ranks above it. */
    bool is_last_resort;
    /* `check` tells this cause from others with the same symptom, and may be NULL. */
    const char *message, *check, *fix;
    /* A public report, or the file that prints the message. */
    const char *source;
};

/* The order is the ranking: a cause stands above its effects, and above a rival that fits the same
 * clues less well. Of the rows with one id, only the first that fits is reported. */
extern const struct known_failure known_failures[];
extern const size_t known_failure_count;

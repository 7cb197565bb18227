/* Checking a copy, and moving its bytes rightly or as a fault has it. */
#pragma once

#include "guards.h"

enum { LONGEST_PATTERN = 16 };

struct card;

/* A copy that has a pattern is a fill, and has no source. */
struct copy {
    const struct card *card;
    char *to;
    const char *from;
    size_t bytes;
    char pattern[LONGEST_PATTERN];
    size_t pattern_bytes;
};

/* The tail that EARLY_EVENT holds back. */
struct late_bytes {
    char *to;
    const char *from;
    size_t bytes;
};

void check_copy(const struct copy *copy);
bool has_unregistered_end(const struct copy *copy);
bool is_small_enough_for_cpu(const struct copy *copy);
bool copy_touches(const struct copy *copy, const void *address, size_t bytes);
/* Moves the bytes. An engine passes `late`, and the lock is dropped meanwhile. A copy on the CPU
 * passes NULL. */
void perform_copy(const struct copy *copy, struct late_bytes *late);
void deliver_late_bytes(struct late_bytes *late);

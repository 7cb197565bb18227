/* Turns the bytes of a log into printable UTF-8 and line ends, a window at a time. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { WINDOW_BYTES = 32768, WINDOW_CONTEXT = 1024 };

/* How much text lies before a byte. A lone carriage return ends a line, but grep and sed do not
 * count it. */
struct place {
    uint64_t offset, line_feeds, returns;
};

/* Windows overlap. Each byte lies in the range [from, to) of exactly one, with WINDOW_CONTEXT bytes
 * on each side if the log has them. */
struct window {
    char text[WINDOW_BYTES + 8];
    size_t from, to, length;
    struct place start;
};

struct text_reader {
    void (*take)(const struct window *window, void *context);
    void *context;
    uint64_t stray_bytes; /* those that no text has */
    struct place end;     /* set by text_finish */

    struct window window;
    uint32_t character, least_character;
    int missing_bytes;
    enum { PLAIN, AFTER_ESCAPE, IN_SEQUENCE, IN_TITLE } escape;
};

/* A new reader must be zero except for `take` and `context`. How the bytes are divided among calls
 * makes no difference. */
void text_read(struct text_reader *reader, const uint8_t *bytes, size_t count);
void text_finish(struct text_reader *reader);
/* Gives the place of the window's byte `at`, counting on from an earlier place in the window. */
struct place text_place(const struct window *window, struct place known, size_t at);

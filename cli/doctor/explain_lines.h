/* Turns the bytes of a log into lines of printable UTF-8. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { LINE_BYTES = 16384, LINE_CONTEXT = 512 };

/* A line that is longer than the buffer comes in overlapping parts. Each byte lies in the range
 * [from, to) of exactly one, with LINE_CONTEXT bytes on each side if the line has them. */
struct line {
    char text[LINE_BYTES + 8];
    size_t from, to, length;
    /* The line ends before this line. A lone carriage return ends a line, but grep and sed do not
     * count it. */
    uint64_t line_feeds, returns;
};

struct line_reader {
    void (*take)(const struct line *line, void *context);
    void *context;

    struct line line;
    uint32_t character, least_character;
    int missing_bytes;
    enum { PLAIN, AFTER_ESCAPE, IN_SEQUENCE, IN_TITLE } escape;
};

/* A new reader must be zero except for `take` and `context`. How the bytes are divided among calls
 * makes no difference. */
void lines_add(struct line_reader *reader, const uint8_t *bytes, size_t count);
void lines_end(struct line_reader *reader);

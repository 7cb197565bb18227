#include "doctor/explain_lines.h"

#include "base/numbers.h"

#include <string.h>

enum { BELL = 7, ESCAPE = 0x1b, NO_BREAK_SPACE = 0xa0 };

static void end_line(struct line_reader *reader) {
    struct line *line = &reader->line;
    line->to = line->length;
    if (line->length)
        reader->take(line, reader->context);
    line->from = line->length = 0;
}

static void make_room(struct line_reader *reader) {
    struct line *line = &reader->line;
    if (line->length < LINE_BYTES)
        return;
    line->to = line->length - LINE_CONTEXT;
    reader->take(line, reader->context);
    size_t dropped = line->to - LINE_CONTEXT;
    line->length -= dropped;
    line->from = LINE_CONTEXT;
    memmove(line->text, line->text + dropped, line->length);
}

static void append(struct line_reader *reader, uint32_t character) {
    static const uint8_t lead[] = {0, 0xc0, 0xe0, 0xf0};
    struct line *line = &reader->line;
    int more = (character >= 0x80) + (character >= 0x800) + (character >= 0x10000);
    line->text[line->length++] = (char)(lead[more] | character >> 6 * more);
    while (more--)
        line->text[line->length++] = (char)(0x80 | (character >> 6 * more & 0x3f));
    make_room(reader);
}

/* Excludes controls, byte-order marks, and zero-width characters that may reorder the text on a
 * screen. */
static bool is_printable(uint32_t c) {
    return c >= ' ' && !(c >= 0x7f && c < 0xa0) && !(c >= 0x200b && c <= 0x200f) &&
           !(c >= 0x2028 && c <= 0x202e) && !(c >= 0x2060 && c <= 0x2069) &&
           !(c >= 0xd800 && c <= 0xdfff) && c != 0xfeff && c != 0xfffe && c <= 0x10ffff;
}

/* Whether the character belongs to a terminal escape sequence. An ESC that starts no known sequence
 * is dropped alone. */
static bool is_part_of_escape(struct line_reader *reader, uint32_t c) {
    if (c == ESCAPE) {
        reader->escape = AFTER_ESCAPE;
        return true;
    }
    switch (reader->escape) {
    case AFTER_ESCAPE:
        reader->escape = c == '[' || c == '(' ? IN_SEQUENCE : c == ']' ? IN_TITLE : PLAIN;
        return reader->escape != PLAIN || c == '\\';
    case IN_SEQUENCE:
        reader->escape = c >= ' ' && c < '@' ? IN_SEQUENCE : PLAIN;
        return c >= ' ' && c <= '~';
    case IN_TITLE:
        reader->escape = c < ' ' ? PLAIN : IN_TITLE;
        return c >= ' ' || c == BELL;
    default:
        return false;
    }
}

static void add_character(struct line_reader *reader, uint32_t c) {
    if (c == 0 || is_part_of_escape(reader, c))
        return;
    if (c == '\n' || c == '\r') {
        end_line(reader);
        ++*(c == '\n' ? &reader->line.line_feeds : &reader->line.returns);
    } else if (c == '\t' || c == NO_BREAK_SPACE) {
        append(reader, ' ');
    } else if (is_printable(c)) {
        append(reader, c);
    }
}

/* Drops bytes that are not UTF-8. It also drops NULs, which turns ASCII text in UTF-16 back into
 * ASCII. */
static void add_utf8_byte(struct line_reader *reader, uint8_t byte) {
    static const uint32_t least[] = {0, 0x80, 0x800, 0x10000};
    if (byte < 0x80) {
        reader->missing_bytes = 0;
        add_character(reader, byte);
    } else if (byte >= 0xc0) {
        reader->missing_bytes = byte >= 0xf8 ? 0 : 1 + (byte >= 0xe0) + (byte >= 0xf0);
        reader->least_character = least[reader->missing_bytes];
        reader->character = byte & 0x3fU >> reader->missing_bytes;
    } else if (reader->missing_bytes) {
        reader->character = reader->character << 6 | (byte & 0x3f);
        if (--reader->missing_bytes == 0 && reader->character >= reader->least_character)
            add_character(reader, reader->character);
    }
}

/* The fast path, which takes printable ASCII eight bytes at a time. Gives how many bytes it
 * took. */
static size_t add_printable_ascii(struct line_reader *reader, const uint8_t *bytes, size_t count) {
    const uint64_t ones = 0x0101010101010101;
    struct line *line = &reader->line;
    size_t most = MIN(count, LINE_BYTES - line->length), taken = 0;
    for (uint64_t word; taken + sizeof word <= most; taken += sizeof word) {
        memcpy(&word, bytes + taken, sizeof word);
        if ((word | (word - ' ' * ones) | (word + ones)) & 0x80 * ones)
            break;
    }
    while (taken < most && bytes[taken] >= ' ' && bytes[taken] <= '~')
        taken++;
    memcpy(line->text + line->length, bytes, taken);
    line->length += taken;
    make_room(reader);
    return taken;
}

void lines_add(struct line_reader *reader, const uint8_t *bytes, size_t count) {
    for (size_t at = 0; at < count;) {
        if (bytes[at] >= ' ' && bytes[at] <= '~' && !reader->escape && !reader->missing_bytes)
            at += add_printable_ascii(reader, bytes + at, count - at);
        else
            add_utf8_byte(reader, bytes[at++]);
    }
}

void lines_end(struct line_reader *reader) {
    end_line(reader);
}

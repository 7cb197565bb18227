#include "doctor/explain_text.h"

#include "base/numbers.h"

#include <string.h>

enum { BELL = 7, ESCAPE = 0x1b, NO_BREAK_SPACE = 0xa0 };

struct place text_place(const struct window *window, struct place known, size_t at) {
    const char *end = window->text + at;
    const char *begin = window->text + (known.offset - window->start.offset);
    for (const char *c = begin; (c = memchr(c, '\n', (size_t)(end - c))); c++)
        known.line_feeds++;
    for (const char *c = begin; (c = memchr(c, '\r', (size_t)(end - c))); c++)
        known.returns++;
    known.offset = window->start.offset + at;
    return known;
}

static void make_room(struct text_reader *reader) {
    struct window *window = &reader->window;
    if (window->length < WINDOW_BYTES)
        return;
    window->to = window->length - WINDOW_CONTEXT;
    reader->take(window, reader->context);
    size_t dropped = window->to - WINDOW_CONTEXT;
    window->start = text_place(window, window->start, dropped);
    window->length -= dropped;
    window->from = WINDOW_CONTEXT;
    memmove(window->text, window->text + dropped, window->length);
}

static void append(struct text_reader *reader, uint32_t character) {
    static const uint8_t lead[] = {0, 0xc0, 0xe0, 0xf0};
    struct window *window = &reader->window;
    int more = (character >= 0x80) + (character >= 0x800) + (character >= 0x10000);
    window->text[window->length++] = (char)(lead[more] | character >> 6 * more);
    while (more--)
        window->text[window->length++] = (char)(0x80 | (character >> 6 * more & 0x3f));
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
static bool is_part_of_escape(struct text_reader *reader, uint32_t c) {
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

static void add_character(struct text_reader *reader, uint32_t c) {
    if (c == 0 || is_part_of_escape(reader, c))
        return;
    if (c == '\t' || c == NO_BREAK_SPACE)
        append(reader, ' ');
    else if (c == '\n' || c == '\r' || is_printable(c))
        append(reader, c);
    else
        reader->stray_bytes += c < ' ' && c != '\b';
}

/* Drops bytes that are not UTF-8. It also drops NULs, which turns ASCII text in UTF-16 back into
 * ASCII. */
static void add_utf8_byte(struct text_reader *reader, uint8_t byte) {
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
    } else {
        reader->stray_bytes++;
    }
}

/* The fast path, which takes printable ASCII eight bytes at a time. Gives how many bytes it
 * took. */
static size_t add_printable_ascii(struct text_reader *reader, const uint8_t *bytes, size_t count) {
    const uint64_t ones = 0x0101010101010101;
    struct window *window = &reader->window;
    size_t most = MIN(count, WINDOW_BYTES - window->length), taken = 0;
    for (uint64_t word; taken + sizeof word <= most; taken += sizeof word) {
        memcpy(&word, bytes + taken, sizeof word);
        if ((word | (word - ' ' * ones) | (word + ones)) & 0x80 * ones)
            break;
    }
    while (taken < most && bytes[taken] >= ' ' && bytes[taken] <= '~')
        taken++;
    memcpy(window->text + window->length, bytes, taken);
    window->length += taken;
    make_room(reader);
    return taken;
}

void text_read(struct text_reader *reader, const uint8_t *bytes, size_t count) {
    for (size_t at = 0; at < count;) {
        if (bytes[at] >= ' ' && bytes[at] <= '~' && !reader->escape && !reader->missing_bytes)
            at += add_printable_ascii(reader, bytes + at, count - at);
        else
            add_utf8_byte(reader, bytes[at++]);
    }
}

void text_finish(struct text_reader *reader) {
    struct window *window = &reader->window;
    window->to = window->length;
    reader->take(window, reader->context);
    reader->end = text_place(window, window->start, window->length);
}

#include "doctor/explain_lines.h"

#include "base/numbers.h"

#include <string.h>

enum { BELL = 7, ESCAPE = 0x1b, NO_BREAK_SPACE = 0xa0, SWAPPED_LINE_FEED = 0x0a00 };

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

/* Not controls, byte-order marks, or what has no width and may reorder the text on a screen. */
static bool is_printable(uint32_t c) {
    return c >= ' ' && !(c >= 0x7f && c < 0xa0) && !(c >= 0x200b && c <= 0x200f) &&
           !(c >= 0x2028 && c <= 0x202e) && !(c >= 0x2060 && c <= 0x2069) &&
           !(c >= 0xd800 && c <= 0xdfff) && c != 0xfeff && c != 0xfffe && c <= 0x10ffff;
}

/* An escape that starts nothing known is a stray byte, and takes no text with it. */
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

/* What is not UTF-8 is dropped. So are NULs, which lets through UTF-16 that was appended. */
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

/* Nearly all of a log goes this way, eight bytes at a time. Gives how many it took. */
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

static void add_utf8(struct line_reader *reader, const uint8_t *bytes, size_t count) {
    for (size_t at = 0; at < count;) {
        if (bytes[at] >= ' ' && bytes[at] <= '~' && !reader->escape && !reader->missing_bytes)
            at += add_printable_ascii(reader, bytes + at, count - at);
        else
            add_utf8_byte(reader, bytes[at++]);
    }
}

static void add_utf16_unit(struct line_reader *reader, uint32_t unit) {
    uint32_t high = reader->high_surrogate;
    reader->high_surrogate = unit >> 10 == 0xd800 >> 10 ? unit : 0;
    if (unit == SWAPPED_LINE_FEED) {
        /* No such character exists: after a stray byte, ASCII reads as the other byte order. */
        reader->encoding = reader->encoding == UTF16_BIG ? UTF16_LITTLE : UTF16_BIG;
        unit = '\n';
    } else if (high && unit >> 10 == 0xdc00 >> 10) {
        unit = 0x10000 + ((high & 0x3ff) << 10 | (unit & 0x3ff));
    }
    add_character(reader, unit);
}

static void add_utf16(struct line_reader *reader, const uint8_t *bytes, size_t count) {
    for (size_t at = 0; at < count; at++) {
        uint32_t first = reader->half_unit, second = bytes[at];
        if (reader->has_half_unit)
            add_utf16_unit(reader, reader->encoding == UTF16_BIG ? first << 8 | second
                                                                 : second << 8 | first);
        reader->half_unit = bytes[at];
        reader->has_half_unit = !reader->has_half_unit;
    }
}

static void decode(struct line_reader *reader, const uint8_t *bytes, size_t count) {
    (reader->encoding == UTF8 ? add_utf8 : add_utf16)(reader, bytes, count);
}

/* By the zeros beside ASCII characters. Two bytes that look like a byte-order mark may be strays,
 * so a mark only lowers the number that it takes. */
static void choose_encoding(struct line_reader *reader) {
    const uint8_t *sample = reader->sample;
    size_t little = 0, big = 0;
    for (size_t at = 0; at + 1 < reader->sampled; at += 2) {
        little += sample[at] && !sample[at + 1];
        big += !sample[at] && sample[at + 1];
    }
    bool marked = sample[0] >= 0xfe && (sample[0] ^ sample[1]) == 1;
    size_t needed = reader->sampled / (marked ? 32 : 8) + MIN(little, big);
    reader->encoding = little > needed ? UTF16_LITTLE : big > needed ? UTF16_BIG : UTF8;
    decode(reader, sample, reader->sampled);
}

void lines_add(struct line_reader *reader, const uint8_t *bytes, size_t count) {
    size_t sampled = MIN(count, ENCODING_SAMPLE - reader->sampled);
    memcpy(reader->sample + reader->sampled, bytes, sampled);
    reader->sampled += sampled;
    if (reader->sampled < ENCODING_SAMPLE)
        return;
    if (!reader->encoding)
        choose_encoding(reader);
    decode(reader, bytes + sampled, count - sampled);
}

void lines_end(struct line_reader *reader) {
    if (!reader->encoding)
        choose_encoding(reader);
    end_line(reader);
}

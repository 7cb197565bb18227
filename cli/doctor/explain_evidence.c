#include "doctor/explain_evidence.h"

#include "base/numbers.h"

#include <ctype.h>
#include <string.h>

enum { QUOTED_BEFORE = 250, FARTHEST_IN_LINE = 200, FARTHEST_IF_WRAPPED = 48 };
_Static_assert(EVIDENCE_BYTES < (int)WINDOW_CONTEXT, "windows overlap by enough");

static bool is_line_end(char c) {
    return c == '\n' || c == '\r';
}

static bool is_inside_character(char c) {
    return (c & 0xc0) == 0x80;
}

void quote_line(const struct hit *hit, struct sighting *sighting) {
    const char *text = hit->window->text;
    size_t at = hit->squeezed->origins[hit->begin];
    size_t line = at, line_end = hit->squeezed->origins[hit->end - 1];
    while (line && at - line <= EVIDENCE_BYTES && !is_line_end(text[line - 1]))
        line--;
    while (line_end < hit->window->length && line_end - at <= EVIDENCE_BYTES &&
           !is_line_end(text[line_end]))
        line_end++;
    size_t end = MIN(line_end, at - MIN(at - line, QUOTED_BEFORE) + EVIDENCE_BYTES);
    size_t begin = end - MIN(end - line, EVIDENCE_BYTES);
    while (is_inside_character(text[begin]))
        begin++;
    while (end < line_end && is_inside_character(text[end]))
        end--;
    char *quote = stpcpy(sighting->text, begin > line ? "..." : "");
    const char *tail = end < line_end ? "..." : "";
    while (text[begin] == ' ')
        begin++;
    while (text[end - 1] == ' ')
        end--;
    for (; begin < end; begin++)
        if (!is_line_end(text[begin]))
            *quote++ = text[begin];
    memcpy(quote, tail, strlen(tail) + 1);
}

/* Gives the length of the address that ends just before `end`, or 0. A domain has 4 or 5 digits. */
static size_t address_length(const struct hit *hit, size_t end) {
    static const char shape[] = "hhhh:hh:hh.h";
    const size_t length = sizeof shape - 1;
    if (end < length)
        return 0;
    const char *address = hit->squeezed->text + end - length;
    for (size_t i = 0; i < length; i++)
        if (shape[i] == 'h' ? !isxdigit((uint8_t)address[i]) : address[i] != shape[i])
            return 0;
    const char *text = hit->window->text;
    size_t first = hit->squeezed->origins[end - length], last = hit->squeezed->origins[end - 1];
    if (address[length - 4] > '1' || address[length - 1] > '7' ||
        (last + 1 < hit->window->length && isalnum((uint8_t)text[last + 1])))
        return 0;
    return length + (first && isdigit((uint8_t)text[first - 1]));
}

static bool on_one_line(const struct hit *hit, size_t first, size_t last) {
    for (size_t at = hit->squeezed->origins[first]; at < hit->squeezed->origins[last]; at++)
        if (is_line_end(hit->window->text[at]))
            return false;
    return true;
}

void find_device(const struct hit *hit, struct sighting *sighting) {
    size_t nearest = SIZE_MAX, last = MIN(hit->squeezed->length, hit->end + FARTHEST_IN_LINE);
    *sighting->device = 0;
    for (size_t end = hit->begin - MIN(hit->begin, FARTHEST_IN_LINE); end <= last; end++) {
        size_t length =
            end >= 2 && hit->squeezed->text[end - 2] == '.' ? address_length(hit, end) : 0;
        if (!length)
            continue;
        size_t begin = end - length;
        size_t from = MIN(end, hit->end) - 1, to = MAX(from, MAX(begin, hit->begin));
        size_t distance = to - from;
        /* An address on another line counts only if it is near, and if this line has none. */
        if (!on_one_line(hit, from, to))
            distance = distance > FARTHEST_IF_WRAPPED ? SIZE_MAX : distance + FARTHEST_IN_LINE;
        if (distance >= nearest)
            continue;
        nearest = distance;
        for (size_t i = 0; i < length; i++)
            sighting->device[i] = (char)tolower((uint8_t)hit->squeezed->text[begin + i]);
        sighting->device[length] = 0;
    }
}

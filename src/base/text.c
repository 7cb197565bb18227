#include "base/text.h"

#include "base/ranks.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

void text_add(struct text *text, const char *format, ...) {
    char *end = text->string + text->length;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(end, sizeof text->string - text->length, format, arguments);
    va_end(arguments);
    text->length += strlen(end);
}

void text_add_ranks(struct text *text, uint64_t ranks) {
    text_add(text, ranks & (ranks - 1) ? "ranks " : "rank ");
    for (bool leading = true; ranks; leading = false) {
        int first = lowest_rank(ranks);
        int last = first;
        while (last + 1 < FERRY_MAX_RANKS && has_rank(ranks, last + 1))
            last++;
        if (last - first < 3)
            last = first;
        ranks &= ~all_ranks(last + 1);
        text_add(text, "%s%d", leading ? "" : ranks ? ", " : " and ", first);
        if (last > first)
            text_add(text, " to %d", last);
    }
}

/* Gives what follows the digits, or NULL. */
static const char *parse_digits(const char *string, uint64_t *number) {
    const char *at = string;
    for (*number = 0; *at >= '0' && *at <= '9'; at++)
        if (__builtin_mul_overflow(*number, 10, number) ||
            __builtin_add_overflow(*number, *at - '0', number))
            return NULL;
    return at == string ? NULL : at;
}

bool parse_number(const char *string, uint64_t *number) {
    const char *rest = parse_digits(string, number);
    return rest && !*rest;
}

bool parse_size(const char *string, uint64_t *bytes) {
    static const char units[] = "KkMmGg";
    const char *rest = parse_digits(string, bytes);
    if (!rest || !*rest)
        return rest != NULL;
    const char *unit = strchr(units, *rest);
    if (!unit || rest[1])
        return false;
    return !__builtin_mul_overflow(*bytes, UINT64_C(1024) << (10 * ((unit - units) / 2)), bytes);
}

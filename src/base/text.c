#include "base/text.h"

#include "base/escape.h"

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

void text_add_quoted(struct text *text, const char *string) {
    text_add(text, "\"");
    /* Stop early enough that the closing quote fits. */
    for (char escaped[ESCAPED_BYTES];
         *string && text->length + sizeof escaped < sizeof text->string - 1;) {
        string = escape_character(string, escaped);
        text_add(text, "%s", escaped);
    }
    text_add(text, "\"");
}

/* Returns what follows the digits, or NULL if there are none or they overflow. */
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

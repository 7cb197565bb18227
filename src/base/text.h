/* Building messages in fixed buffers, and reading numbers from text. */
#pragma once

#include "base/error.h"

struct text {
    char string[MESSAGE_BYTES];
    size_t length;
};

/* Appends formatted text, and cuts off what does not fit. */
void text_add(struct text *text, const char *format, ...) PRINTF_LIKE(2);
/* Appends `string` in quotes, escaped as in JSON. */
void text_add_quoted(struct text *text, const char *string);

/* Parses a string of decimal digits. Returns false for anything else, or on overflow. */
bool parse_number(const char *string, uint64_t *number);
/* Works like parse_number, but allows a suffix of K, M or G (powers of 1024). */
bool parse_size(const char *string, uint64_t *bytes);

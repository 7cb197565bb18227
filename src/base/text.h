/* Building messages in fixed buffers, and reading numbers from text. */
#pragma once

#include "base/error.h"

struct text {
    char string[MESSAGE_BYTES];
    size_t length;
};

/* Cuts off what does not fit. */
void text_add(struct text *text, const char *format, ...) PRINTF_LIKE(2);
/* As a JSON string. */
void text_add_quoted(struct text *text, const char *string);

/* Plain decimal digits and nothing else. */
bool parse_number(const char *string, uint64_t *number);
/* The same, and K, M or G (powers of 1024) may follow. */
bool parse_size(const char *string, uint64_t *bytes);

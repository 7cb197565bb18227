/* Writing for a terminal. Nothing else gets colour on stdout, or the line of progress on stderr. */
#pragma once

#include "base/error.h"

enum colour { PLAIN, BOLD, RED, GREEN, YELLOW };

void print_coloured(enum colour colour, const char *text);
/* For foreign text: escapes what could steer a terminal. */
void print_safely(const char *text);

/* Replaces the last one. Clear it before printing anything that is to stay. */
void show_progress(const char *format, ...) PRINTF_LIKE(1);
void clear_progress(void);

/* Colour on stdout and a progress line on stderr. Both are written only to a terminal. */
#pragma once

#include "base/error.h"

enum colour { PLAIN, BOLD, RED, GREEN, YELLOW };

void print_coloured(enum colour colour, const char *text);
/* Prints untrusted text, with escapes for characters that could control a terminal. */
void print_safely(const char *text);

/* Replaces the progress line. Clear it before printing anything that is to stay. */
void show_progress(const char *format, ...) PRINTF_LIKE(1);
void clear_progress(void);

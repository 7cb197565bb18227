/* Foreign text inside a JSON string, which also keeps it from steering a terminal. */
#pragma once

enum { ESCAPED_BYTES = 7 };

/* Writes the character at `text` as a string, and gives what follows it. Bytes that are not UTF-8
 * become U+FFFD. */
const char *escape_character(const char *text, char escaped[ESCAPED_BYTES]);

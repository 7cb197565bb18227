/* Escapes untrusted text for a JSON string. Escaped text also cannot control a terminal. */
#pragma once

enum { ESCAPED_BYTES = 7 };

/* Writes the first character of `text` to `escaped`, and returns the rest of `text`. Bytes that are
 * not UTF-8 become U+FFFD. */
const char *escape_character(const char *text, char escaped[ESCAPED_BYTES]);

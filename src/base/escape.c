#include "base/escape.h"

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>

/* Decodes the UTF-8 character at `at`. Returns its length, or 0 if it is malformed, overlong or a
 * surrogate. */
static int decode(const unsigned char *at, uint32_t *code) {
    static const uint32_t lowest[] = {0, 0, 0x80, 0x800, 0x10000};
    int length = *at < 0x80 ? 1 : *at < 0xc0 ? 0 : *at < 0xe0 ? 2 : *at < 0xf0 ? 3 : 4;
    *code = *at & (length < 2 ? 0xffU : 0xffU >> length);
    for (int i = 1; i < length; i++) {
        if ((at[i] & 0xc0) != 0x80)
            return 0;
        *code = *code << 6 | (at[i] & 0x3f);
    }
    bool is_surrogate = *code >= 0xd800 && *code <= 0xdfff;
    return *code >= lowest[length] && *code <= 0x10ffff && !is_surrogate ? length : 0;
}

const char *escape_character(const char *text, char escaped[ESCAPED_BYTES]) {
    uint32_t code;
    int length = decode((const unsigned char *)text, &code);
    if (!length)
        snprintf(escaped, ESCAPED_BYTES, "\\ufffd");
    else if (code == '"' || code == '\\')
        snprintf(escaped, ESCAPED_BYTES, "\\%c", *text);
    else if (code < ' ' || (code >= 0x7f && code < 0xa0))
        snprintf(escaped, ESCAPED_BYTES, "\\u%04x", code);
    else
        snprintf(escaped, ESCAPED_BYTES, "%.*s", length, text);
    return text + (length ? length : 1);
}

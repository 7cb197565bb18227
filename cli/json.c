#include "json.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>

/* Of the character that starts here, or 0 if it is malformed, overlong or a surrogate. */
static int utf8_length(const unsigned char *at) {
    static const uint32_t lowest[] = {0, 0, 0x80, 0x800, 0x10000};
    int length = *at < 0x80 ? 1 : *at < 0xc0 ? 0 : *at < 0xe0 ? 2 : *at < 0xf0 ? 3 : 4;
    if (length < 2)
        return length;
    uint32_t code = *at & (0xffU >> length);
    for (int i = 1; i < length; i++) {
        if ((at[i] & 0xc0) != 0x80)
            return 0;
        code = code << 6 | (at[i] & 0x3f);
    }
    bool is_surrogate = code >= 0xd800 && code <= 0xdfff;
    return code >= lowest[length] && code <= 0x10ffff && !is_surrogate ? length : 0;
}

static void put_quoted(const char *text) {
    putchar('"');
    for (const unsigned char *at = (const unsigned char *)text; *at;) {
        int length = utf8_length(at);
        if (!length)
            fputs("\\ufffd", stdout);
        else if (*at == '"' || *at == '\\')
            printf("\\%c", *at);
        else if (*at < ' ' || *at == 0x7f)
            printf("\\u%04x", *at);
        else
            fwrite(at, 1, (size_t)length, stdout);
        at += length ? length : 1;
    }
    putchar('"');
}

static void begin_value(struct json *json, const char *key) {
    if (json->depth)
        printf("%s\n%*s", json->has_members ? "," : "", 2 * json->depth, "");
    json->has_members = true;
    if (key) {
        put_quoted(key);
        fputs(": ", stdout);
    }
}

static void begin_container(struct json *json, const char *key, char bracket) {
    begin_value(json, key);
    putchar(bracket);
    json->depth++;
    json->has_members = false;
}

static void end_container(struct json *json, char bracket) {
    json->depth--;
    if (json->has_members)
        printf("\n%*s", 2 * json->depth, "");
    printf("%c%s", bracket, json->depth ? "" : "\n");
    json->has_members = true;
}

void json_begin_object(struct json *json, const char *key) {
    begin_container(json, key, '{');
}

void json_end_object(struct json *json) {
    end_container(json, '}');
}

void json_begin_array(struct json *json, const char *key) {
    begin_container(json, key, '[');
}

void json_end_array(struct json *json) {
    end_container(json, ']');
}

void json_string(struct json *json, const char *key, const char *text) {
    begin_value(json, key);
    if (text)
        put_quoted(text);
    else
        fputs("null", stdout);
}

void json_integer(struct json *json, const char *key, int64_t value) {
    begin_value(json, key);
    printf("%" PRId64, value);
}

void json_number(struct json *json, const char *key, double value) {
    begin_value(json, key);
    if (isfinite(value))
        printf("%.6g", value);
    else
        fputs("null", stdout);
}

void json_bool(struct json *json, const char *key, bool value) {
    begin_value(json, key);
    fputs(value ? "true" : "false", stdout);
}

void json_null(struct json *json, const char *key) {
    json_string(json, key, NULL);
}

#include "json.h"

#include "base/escape.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>

static void put_quoted(const char *text) {
    putchar('"');
    for (char escaped[ESCAPED_BYTES]; *text; fputs(escaped, stdout))
        text = escape_character(text, escaped);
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

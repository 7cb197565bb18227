#include "base/error.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static _Thread_local char last_message[MESSAGE_BYTES];

const char *ferry_last_error(void) {
    return last_message;
}

const char *ferry_version(void) {
    return FERRY_VERSION;
}

void set_error_message(const char *format, ...) {
    char message[MESSAGE_BYTES];
    int error = errno;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    memcpy(last_message, message, strlen(message) + 1);
    errno = error;
}

void set_system_message(const char *action) {
    set_error_message("%s: %m", action);
}

bool error_save(struct saved_error *saved, ferry_result result) {
    if (!is_failure(result) || saved->result != FERRY_OK)
        return false;
    saved->result = result;
    memcpy(saved->message, last_message, sizeof saved->message);
    return true;
}

ferry_result error_restore(const struct saved_error *saved) {
    return saved->result ? fail(saved->result, "%s", saved->message) : FERRY_OK;
}

void log_line(const char *format, ...) {
    char line[MESSAGE_BYTES];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    fprintf(stderr, "ferry: %s\n", line);
}

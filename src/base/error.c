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

void log_line(const char *format, ...) {
    char line[MESSAGE_BYTES];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    fprintf(stderr, "ferry: %s\n", line);
}

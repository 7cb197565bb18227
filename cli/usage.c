#include "base/text.h"
#include "cli.h"

#include <getopt.h>
#include <stdarg.h>
#include <stdio.h>

int usage_error(const char *command, const char *format, ...) {
    char complaint[MESSAGE_BYTES];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(complaint, sizeof complaint, format, arguments);
    va_end(arguments);
    log_line("%s (see `ferry %s%s--help`)", complaint, command, *command ? " " : "");
    return EXIT_USAGE;
}

int option_error(const char *command, int option, char **arguments) {
    if (option == ':')
        return usage_error(command, "%s needs a value", arguments[optind - 1]);
    if (optopt)
        return usage_error(command, "unknown option -%c", optopt);
    return usage_error(command, "unknown option %s", arguments[optind - 1]);
}

bool parse_rank_count(const char *command, const char *text, int *ranks) {
    uint64_t number;
    if (parse_number(text, &number) && number >= 1 && number <= FERRY_MAX_HOST_RANKS) {
        *ranks = (int)number;
        return true;
    }
    usage_error(command, "-n is \"%s\"; it must be from 1 to %d", text, FERRY_MAX_HOST_RANKS);
    return false;
}

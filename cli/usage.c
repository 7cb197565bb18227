#include "base/text.h"
#include "cli.h"

#include <getopt.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

int usage_error(const char *command, const char *format, ...) {
    char complaint[MESSAGE_BYTES];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(complaint, sizeof complaint, format, arguments);
    va_end(arguments);
    log_line("%s (see `ferry %s%s--help`)", complaint, command, *command ? " " : "");
    return EXIT_USAGE;
}

/* Whether `word` gives the refused option a value. Amid short options, as in -jx, getopt_long has
 * not moved on yet, and `word` is an earlier one. */
static bool gives_value_to(const char *word, const struct option *option) {
    const char *equals = strchr(word, '=');
    return option->val == optopt && option->has_arg == no_argument && equals &&
           strncmp(word, "--", 2) == 0 &&
           strncmp(word + 2, option->name, (size_t)(equals - word - 2)) == 0;
}

int option_error(const char *command, const struct option *options, int option, char **arguments) {
    if (option == ':')
        return usage_error(command, "%s needs a value", arguments[optind - 1]);
    for (; options->name; options++)
        if (gives_value_to(arguments[optind - 1], options))
            return usage_error(command, "--%s takes no value", options->name);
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

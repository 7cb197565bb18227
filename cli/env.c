#include "base/misspelt.h"
#include "base/settings.h"
#include "cli.h"
#include "json.h"
#include "run/libnccl.h"
#include "terminal.h"

#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>

static const char help[] = "Usage: ferry env [--json | --libnccl]\n"
                           "\n"
                           "Prints every setting with its value, default and meaning, but never "
                           "the job's token. The exit\n"
                           "status is 1 if a value is invalid.\n"
                           "\n"
                           "  --json     print JSON\n"
                           "  --libnccl  print only the path of Ferry's libnccl.so.2\n"
                           "\n"
                           "Examples:\n"
                           "  FERRY_ORDER=host ferry env\n"
                           "  ferry run ferry env --json\n";

static void print_value(const char *value) {
    struct text quoted = {0};
    text_add_quoted(&quoted, value);
    fputs(quoted.string, stdout);
}

static void print_setting(const struct setting_view *view) {
    print_coloured(view->is_set ? BOLD : PLAIN, view->name);
    fputs(" = ", stdout);
    if (view->value)
        print_value(view->value);
    else
        fputs("(hidden)", stdout);
    if (view->is_set)
        printf(" (default: \"%s\")", view->fallback);
    else
        fputs(" (default)", stdout);
    if (!view->is_valid)
        print_coloured(RED, " INVALID");
    printf("\n    %s\n", view->meaning);
}

static void write_setting(struct json *json, const struct setting_view *view) {
    json_begin_object(json, NULL);
    json_string(json, "name", view->name);
    json_string(json, "value", view->value);
    json_string(json, "default", view->fallback);
    json_bool(json, "set", view->is_set);
    json_string(json, "meaning", view->meaning);
    json_string(json, "error", view->is_valid ? NULL : ferry_last_error());
    json_end_object(json);
}

static void write_json(void) {
    struct json json = {0};
    json_begin_object(&json, NULL);
    json_begin_array(&json, "settings");
    for (int i = 0; i < SETTING_COUNT; i++) {
        struct setting_view view = setting_view(i);
        write_setting(&json, &view);
    }
    json_end_array(&json);
    json_begin_array(&json, "unknown");
    for (struct misspelling found = {0}; next_misspelling(&found);) {
        json_begin_object(&json, NULL);
        json_string(&json, "name", found.name);
        json_string(&json, "nearest", found.nearest);
        json_end_object(&json);
    }
    json_end_array(&json);
    json_end_object(&json);
}

static void write_text(void) {
    for (int i = 0; i < SETTING_COUNT; i++) {
        struct setting_view view = setting_view(i);
        print_setting(&view);
    }
}

static int complain_of_invalid_values(void) {
    int status = EXIT_SUCCESS;
    for (int i = 0; i < SETTING_COUNT; i++)
        if (!setting_view(i).is_valid) {
            log_line("%s", ferry_last_error());
            status = EXIT_FAILURE;
        }
    return status;
}

static int print_libnccl(void) {
    char path[PATH_MAX];
    if (libnccl_find(path) != FERRY_OK)
        log_line("%s", ferry_last_error());
    else if (puts(path) < 0 || fflush(stdout) != 0)
        log_line("cannot write the path: %m");
    else
        return EXIT_SUCCESS;
    return EXIT_FAILURE;
}

int env_command(int count, char **arguments) {
    static const struct option options[] = {{"json", no_argument, NULL, 'j'},
                                            {"libnccl", no_argument, NULL, 'l'},
                                            {"help", no_argument, NULL, 'h'},
                                            {0}};
    bool as_json = false, wants_libnccl = false;
    for (int option; (option = getopt_long(count, arguments, ":h", options, NULL)) != -1;) {
        if (option == 'h')
            return fputs(help, stdout) < 0;
        if (option != 'j' && option != 'l')
            return option_error("env", options, option, arguments);
        as_json |= option == 'j';
        wants_libnccl |= option == 'l';
    }
    if (optind < count)
        return usage_error("env", "unexpected argument \"%s\"", arguments[optind]);
    if (wants_libnccl)
        return as_json ? usage_error("env", "--libnccl does not go with --json") : print_libnccl();
    (as_json ? write_json : write_text)();
    if (fflush(stdout) == 0 && !ferror(stdout))
        return complain_of_invalid_values();
    log_line("cannot write the settings: %m");
    return EXIT_FAILURE;
}

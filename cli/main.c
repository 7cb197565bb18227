#include "base/misspelt.h"
#include "base/settings.h"
#include "cli.h"
#include "rank_variables.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const struct command {
    const char *name;
    int (*run)(int count, char **arguments);
    const char *summary;
} commands[] = {
    {"run", run_command, "start a job whose ranks communicate through Ferry"},
    {"status", status_command, "show what the ranks on this host are doing, and waiting for"},
    {"doctor", doctor_command, "check this machine, or explain a log, and say what to do"},
    {"selftest", selftest_command, "check with real data that Ferry works on this machine"},
    {"bench", bench_command, "time a collective, and check its results"},
    {"env", env_command, "print every setting with its value, default and meaning"},
};

static const char closing_help[] =
    "\n"
    "`ferry COMMAND --help` describes one. `ferry --version` names this.\n"
    "\n"
    "Examples:\n"
    "  ferry selftest\n"
    "  ferry run torchrun --nproc-per-node 4 train.py\n";

static int print_help(FILE *stream) {
    fputs("Usage: ferry COMMAND [OPTIONS]\n\n", stream);
    for (size_t i = 0; i < COUNT_OF(commands); i++)
        fprintf(stream, "  %-10s%s\n", commands[i].name, commands[i].summary);
    return fputs(closing_help, stream) < 0;
}

static void warn_for_the_whole_job(void) {
    warn_of_misspellings(find_local_rank());
    struct text names = list_misspellings();
    if (names.length)
        setenv(setting_name(SETTING_WARNED), names.string, true);
}

int main(int count, char **arguments) {
    if (count < 2) {
        print_help(stderr);
        return EXIT_USAGE;
    }
    const char *name = arguments[1];
    for (size_t i = 0; i < COUNT_OF(commands); i++)
        if (strcmp(name, commands[i].name) == 0) {
            warn_for_the_whole_job();
            return commands[i].run(count - 1, arguments + 1);
        }
    if (strcmp(name, "--version") == 0)
        return printf("ferry %s\n", ferry_version()) < 0;
    if (strcmp(name, "--help") == 0 || strcmp(name, "-h") == 0)
        return print_help(stdout);
    return usage_error("", "unknown command \"%s\"", name);
}

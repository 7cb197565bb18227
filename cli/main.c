#include "cli.h"

#include <stdio.h>
#include <string.h>

static const char help[] =
    "Usage: ferry COMMAND [OPTIONS]\n"
    "\n"
    "  run       start a job whose ranks communicate through Ferry\n"
    "  status    show what the ranks of running jobs are doing, and waiting for\n"
    "  doctor    check this machine, or explain a log, and say what to do\n"
    "  selftest  prove with real data that Ferry works on this machine\n"
    "  bench     time a collective, and check its results\n"
    "\n"
    "`ferry COMMAND --help` describes one. `ferry --version` names this.\n";

int main(int count, char **arguments) {
    if (count < 2) {
        fputs(help, stderr);
        return EXIT_USAGE;
    }
    const char *command = arguments[1];
    if (strcmp(command, "run") == 0)
        return run_command(count - 1, arguments + 1);
    if (strcmp(command, "status") == 0)
        return status_command(count - 1, arguments + 1);
    if (strcmp(command, "doctor") == 0)
        return doctor_command(count - 1, arguments + 1);
    if (strcmp(command, "selftest") == 0)
        return selftest_command(count - 1, arguments + 1);
    if (strcmp(command, "bench") == 0)
        return bench_command(count - 1, arguments + 1);
    if (strcmp(command, "--version") == 0)
        return printf("ferry %s\n", ferry_version()) < 0;
    if (strcmp(command, "--help") == 0 || strcmp(command, "-h") == 0)
        return fputs(help, stdout) < 0;
    return usage_error("", "unknown command \"%s\"", command);
}

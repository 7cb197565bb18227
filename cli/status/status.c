#include "base/numbers.h"
#include "base/thread.h"
#include "cli.h"
#include "status/view.h"

#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static const char help[] =
    "Usage: ferry status [--watch] [--json]\n"
    "\n"
    "Shows this user's jobs on this host: each rank's call, how long it has waited and for whom,\n"
    "and the bytes it has moved. It only reads, so it works on a job that is stuck or stopped.\n"
    "\n"
    "  --watch  again every second, until Ctrl-C\n"
    "  --json   as JSON; with --watch, one object after another\n"
    "\n"
    "Examples:\n"
    "  ferry status --watch\n"
    "  ferry status --json >stuck.json\n";

static ferry_result show(bool as_json, bool clears) {
    struct snapshot snapshot;
    ferry_result result = snapshot_take(&snapshot);
    if (result == FERRY_OK && clears)
        fputs("\033[H\033[J", stdout);
    if (result == FERRY_OK)
        (as_json ? print_status_json : print_status_text)(&snapshot);
    snapshot_free(&snapshot);
    TRY(result);
    if (fflush(stdout) != 0)
        return fail_system("cannot write the status");
    if (snapshot.other_builds.length)
        log_line("these processes use another build of Ferry, and only its `ferry status` can show "
                 "them: %s",
                 snapshot.other_builds.string);
    return FERRY_OK;
}

int status_command(int count, char **arguments) {
    static const struct option options[] = {{"watch", no_argument, NULL, 'w'},
                                            {"json", no_argument, NULL, 'j'},
                                            {"help", no_argument, NULL, 'h'},
                                            {0}};
    bool watches = false, as_json = false;
    for (int option; (option = getopt_long(count, arguments, ":h", options, NULL)) != -1;) {
        if (option == 'h')
            return fputs(help, stdout) < 0;
        if (option != 'w' && option != 'j')
            return option_error("status", options, option, arguments);
        *(option == 'w' ? &watches : &as_json) = true;
    }
    if (optind < count)
        return usage_error("status", "unexpected \"%s\"", arguments[optind]);
    while (show(as_json, watches && !as_json && isatty(STDOUT_FILENO)) == FERRY_OK) {
        if (!watches)
            return EXIT_SUCCESS;
        sleep_for(SECOND);
    }
    log_line("%s", ferry_last_error());
    return EXIT_FAILURE;
}

#include "cli.h"
#include "doctor/explain.h"
#include "doctor/report.h"
#include "doctor/snapshot.h"
#include "terminal.h"

#include <getopt.h>
#include <stdlib.h>

static const char help[] =
    "Usage: ferry doctor [--json] [--root DIR] [--save DIR] [--timeout SECONDS]\n"
    "       ferry doctor [--json] --explain FILE\n"
    "\n"
    "Describes the machine, checks it for known causes of failure, and recommends a command line.\n"
    "It needs no root and changes nothing. The exit status is 1 if a finding is an error.\n"
    "\n"
    "  --json             print JSON\n"
    "  --root DIR         read the snapshot DIR/sys and DIR/proc, and probe nothing\n"
    "  --save DIR         also write a snapshot for a bug report, without names or serial numbers\n"
    "  --timeout SECONDS  how long a GPU driver may take for one probe (default: 30)\n"
    "  --explain FILE     say which known failure a traceback, job log or dmesg shows; - is "
    "stdin\n"
    "\n"
    "Examples:\n"
    "  ferry doctor --save snapshot\n"
    "  ferry doctor --explain job.log\n";

enum { DEFAULT_SECONDS = 30, MAX_SECONDS = 3600 };

struct request {
    bool as_json;
    const char *root, *save, *log;
    uint64_t seconds;
};

static int refuse(void) {
    log_line("%s", ferry_last_error());
    return EXIT_USAGE;
}

static ferry_result take_survey(struct survey *survey, const struct request *request) {
    show_progress("examining the machine");
    ferry_result result = survey_take(survey, request->root, (int64_t)request->seconds * SECOND);
    clear_progress();
    return result;
}

static int examine(const struct request *request) {
    static struct survey survey;
    static struct findings findings;
    /* Check the directories of --root and --save before the slow probes run. */
    if (root_open(&survey.machine.root, request->root) != FERRY_OK ||
        (request->root && snapshot_check(&survey.machine.root, request->root) != FERRY_OK) ||
        (request->save && snapshot_prepare(request->save) != FERRY_OK) ||
        take_survey(&survey, request) != FERRY_OK ||
        (request->save && snapshot_save(&survey, request->save) != FERRY_OK))
        return refuse();
    if (request->save)
        log_line("saved a snapshot in %s", request->save);
    findings_make(&findings, &survey);
    (request->as_json ? report_as_json : report_as_text)(&survey, &findings);
    return findings_have_error(&findings) ? EXIT_FAILURE : EXIT_SUCCESS;
}

int doctor_command(int count, char **arguments) {
    static const struct option options[] = {{"json", no_argument, NULL, 'j'},
                                            {"root", required_argument, NULL, 'r'},
                                            {"save", required_argument, NULL, 's'},
                                            {"timeout", required_argument, NULL, 't'},
                                            {"explain", required_argument, NULL, 'e'},
                                            {"help", no_argument, NULL, 'h'},
                                            {0}};
    struct request request = {.seconds = DEFAULT_SECONDS};
    for (int option; (option = getopt_long(count, arguments, "+:h", options, NULL)) != -1;) {
        if (option == 'h')
            return fputs(help, stdout) < 0;
        if (option == 'j')
            request.as_json = true;
        else if (option == 'r')
            request.root = optarg;
        else if (option == 's')
            request.save = optarg;
        else if (option == 'e')
            request.log = optarg;
        else if (option != 't')
            return option_error("doctor", options, option, arguments);
        else if (!parse_number(optarg, &request.seconds) || !request.seconds ||
                 request.seconds > MAX_SECONDS)
            return usage_error("doctor", "--timeout is \"%s\"; it must be from 1 to %d", optarg,
                               MAX_SECONDS);
    }
    if (optind < count)
        return usage_error("doctor", "unexpected argument \"%s\"", arguments[optind]);
    if (request.log && (request.root || request.save))
        return usage_error("doctor", "--explain reads only the log, so not with --root or --save");
    int status = request.log ? explain_command(request.log, request.as_json) : examine(&request);
    if (fflush(stdout) != 0 || ferror(stdout)) {
        log_line("cannot write the report: %m");
        return EXIT_USAGE;
    }
    return status;
}

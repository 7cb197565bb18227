#include "base/settings.h"
#include "cli.h"
#include "launch.h"
#include "run/isolate.h"
#include "run/keys.h"
#include "run/libnccl.h"

#include <errno.h>
#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static const char help[] =
    "Usage: ferry run [OPTIONS] COMMAND...\n"
    "\n"
    "Runs COMMAND so that PyTorch's back ends \"xccl\", \"nccl\" and \"ccl\" mean Ferry in every\n"
    "Python process below it, and so that direct calls to NCCL reach Ferry's libnccl.so.2. It\n"
    "also tells Intel's driver to turn recoverable page faults off, and not to mirror the memory\n"
    "of several cards in host RAM.\n"
    "\n"
    "  -n N             start N ranks on this host, with torchrun's variables; if one fails,\n"
    "                   end the others and exit with its status\n"
    "  --isolate        let each rank see one card; LOCAL_RANK names it and is 0, and\n"
    "                   FERRY_LOCAL_RANK is the real one; launchers that this would mislead\n"
    "                   are refused\n"
    "  --libnccl        preload Ferry's libnccl.so.2 even if nccl is not replaced, so that\n"
    "                   PyTorch's own NCCL back end runs on it\n"
    "  --no-libnccl     do not preload it, so that direct calls stay on NVIDIA's NCCL\n"
    "  --no-cure        set none of the Intel driver's debug keys\n"
    "  --replace NAMES  the back ends to take over: xccl, nccl, ccl, gloo, or none\n"
    "  --root DIR       take the cards from a snapshot, as `ferry doctor --save` writes\n"
    "\n"
    "Examples:\n"
    "  ferry run -n 4 python train.py\n"
    "  ferry run torchrun --nproc-per-node 4 train.py\n";

struct request {
    int ranks;
    bool isolates;
    char **command;
};

/* Whether no folder on PATH has the name. execvp reports EACCES for any name if it may not enter
 * one of those folders. */
static bool is_missing_from_path(const char *name) {
    const char *path = getenv("PATH");
    if (!path || strchr(name, '/'))
        return false;
    do {
        char file[PATH_MAX];
        int length = (int)strcspn(path, ":");
        snprintf(file, sizeof file, "%.*s%s%s", length, path, length ? "/" : "", name);
        if (access(file, F_OK) == 0)
            return false;
        path += length;
    } while (*path++);
    return true;
}

static int execute(void *context) {
    const struct request *request = context;
    char **command = request->command;
    if (request->ranks && request->isolates) /* -n starts new ranks, even inside an isolated one */
        unsetenv(setting_name(SETTING_LOCAL_RANK));
    if (request->isolates && isolate_command(command) != FERRY_OK) {
        log_line("%s", ferry_last_error());
        return EXIT_FAILURE;
    }
    execvp(command[0], command);
    int error = errno;
    if (error == EACCES && is_missing_from_path(command[0]))
        error = ENOENT;
    log_line("cannot run %s: %s", command[0], strerror(error));
    return error == ENOENT ? 127 : 126; /* as a shell does */
}

static int start(struct request *request) {
    static struct machine machine;
    struct settings settings;
    if (settings_read(&settings) != FERRY_OK)
        return usage_error("run", "%s", ferry_last_error());
    if (machine_read(&machine, &settings) != FERRY_OK)
        return usage_error("run", "%s", ferry_last_error());
    const char *snapshot = settings.text[SETTING_SNAPSHOT];
    char absolute[PATH_MAX]; /* the job may change its directory */
    if (*snapshot && realpath(snapshot, absolute))
        setenv(setting_name(SETTING_SNAPSHOT), absolute, true);
    /* This tells Ray's workers, which are not below this process, to cure their own hosts. */
    if (settings.number[SETTING_CURE] != CURE_OFF)
        setenv(setting_name(SETTING_CURE), "on", true);
    keys_set(&machine, &settings);
    if (libnccl_prepare(&machine, &settings) != FERRY_OK) {
        log_line("%s", ferry_last_error());
        return EXIT_FAILURE;
    }
    if (request->isolates)
        isolate_prepare(&machine);
    if (request->ranks)
        return launch(request->ranks, execute, request);
    if (launch_set_token(false) == FERRY_OK)
        return execute(request);
    log_line("%s", ferry_last_error());
    return EXIT_FAILURE;
}

int run_command(int count, char **arguments) {
    enum { ISOLATE = 256, LIBNCCL, NO_LIBNCCL, NO_CURE, REPLACE, ROOT };
    static const struct option options[] = {{"isolate", no_argument, NULL, ISOLATE},
                                            {"libnccl", no_argument, NULL, LIBNCCL},
                                            {"no-libnccl", no_argument, NULL, NO_LIBNCCL},
                                            {"no-cure", no_argument, NULL, NO_CURE},
                                            {"replace", required_argument, NULL, REPLACE},
                                            {"root", required_argument, NULL, ROOT},
                                            {"help", no_argument, NULL, 'h'},
                                            {0}};
    struct request request = {0};
    setenv(setting_name(SETTING_REPLACE), "xccl,nccl,ccl", false);
    for (int option; (option = getopt_long(count, arguments, "+:n:h", options, NULL)) != -1;) {
        switch (option) {
        case 'h':
            return fputs(help, stdout) < 0;
        case 'n':
            if (!parse_rank_count("run", optarg, &request.ranks))
                return EXIT_USAGE;
            break;
        case ISOLATE:
            request.isolates = true;
            break;
        case LIBNCCL:
        case NO_LIBNCCL:
            setenv(setting_name(SETTING_LIBNCCL), option == LIBNCCL ? "on" : "off", true);
            break;
        case NO_CURE:
            setenv(setting_name(SETTING_CURE), "off", true);
            break;
        case REPLACE:
        case ROOT:
            if (!*optarg)
                return usage_error("run", "--%s needs a value",
                                   option == ROOT ? "root" : "replace");
            setenv(setting_name(option == ROOT ? SETTING_SNAPSHOT : SETTING_REPLACE), optarg, true);
            break;
        default:
            return option_error("run", options, option, arguments);
        }
    }
    if (optind == count)
        return usage_error("run", "no command to run");
    request.command = arguments + optind;
    return start(&request);
}

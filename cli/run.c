#include "base/settings.h"
#include "cli.h"
#include "launch.h"

#include <errno.h>
#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static const char help[] =
    "Usage: ferry run [-n N] [--replace NAME[,NAME]] COMMAND...\n"
    "\n"
    "Runs COMMAND so that PyTorch's back ends \"xccl\" and \"nccl\" mean Ferry in every Python\n"
    "process below it.\n"
    "\n"
    "  -n N             start N ranks with torchrun's variables; if one fails, end the others\n"
    "                   and exit with its status\n"
    "  --replace NAMES  the back ends to take over: xccl, nccl, gloo, or none\n"
    "\n"
    "  ferry run -n 4 python train.py\n"
    "  ferry run torchrun --nproc-per-node 4 train.py\n";

static int execute(void *context) {
    char **command = context;
    execvp(command[0], command);
    int error = errno;
    log_line("cannot run %s: %m", command[0]);
    return error == ENOENT ? 127 : 126; /* as a shell does */
}

int run_command(int count, char **arguments) {
    static const struct option options[] = {
        {"replace", required_argument, NULL, 'r'}, {"help", no_argument, NULL, 'h'}, {0}};
    const char *replace = setting_name(SETTING_REPLACE);
    int ranks = 0;
    setenv(replace, "xccl,nccl", false);
    for (int option; (option = getopt_long(count, arguments, "+:n:h", options, NULL)) != -1;) {
        if (option == 'h')
            return fputs(help, stdout) < 0;
        if (option == 'r' && !*optarg)
            return usage_error("run", "--replace needs a value");
        if (option == 'r')
            setenv(replace, optarg, true);
        else if (option != 'n')
            return option_error("run", option, arguments);
        else if (!parse_rank_count("run", optarg, &ranks))
            return EXIT_USAGE;
    }
    if (optind == count)
        return usage_error("run", "no command to run");
    struct settings settings;
    if (settings_read(&settings) != FERRY_OK)
        return usage_error("run", "%s", ferry_last_error());
    if (ranks)
        return launch(ranks, execute, arguments + optind);
    if (launch_set_token() == FERRY_OK)
        return execute(arguments + optind);
    log_line("%s", ferry_last_error());
    return EXIT_FAILURE;
}

#include "run/launchers.h"

#include "base/numbers.h"
#include "base/proc.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static const char *const launchers[] = {
    "torchrun",
    "torch.distributed.run",
    "torch.distributed.launch",
    "accelerate",
    "accelerate-launch",
    "accelerate.commands.launch",
    "mpirun",
    "mpirun.openmpi",
    "mpirun.mpich",
    "mpiexec",
    "mpiexec.hydra",
    "orterun",
    "prterun",
    "srun",
    "deepspeed",
    "deepspeed.launcher.launch",
};

const char *program_name(char **command) {
    char **word = command;
    if (*word && strncmp(basename(*word), "python", strlen("python")) == 0)
        for (word++; *word && **word == '-'; word++) {
            if (strcmp(*word, "-c") == 0)
                return basename(*command);
            word += word[1] && (strcmp(*word, "-W") == 0 || strcmp(*word, "-X") == 0);
        }
    return *word ? basename(*word) : "";
}

struct text parent_program_name(void) {
    struct string_list line;
    char *words[16] = {0};
    proc_read_list(getppid(), "cmdline", &line);
    for (size_t at = 0, i = 0; at < line.length && i + 1 < COUNT_OF(words); i++) {
        words[i] = line.bytes + at;
        at += strlen(words[i]) + 1;
    }
    struct text name = {0};
    text_add(&name, "%.200s", *program_name(words) ? program_name(words) : "a launcher");
    free(line.bytes);
    return name;
}

bool is_launcher(char **command) {
    const char *name = program_name(command);
    for (size_t i = 0; i < COUNT_OF(launchers); i++)
        if (strcmp(name, launchers[i]) == 0)
            return true;
    return false;
}

/* torchrun accepts any prefix of an option's name. */
static bool abbreviates(const char *word, const char *option) {
    return strlen(word) >= strlen("--vi") && strncmp(word, option, strlen(word)) == 0;
}

ferry_result refuse_virtual_ranks(char **command) {
    const char *variable = getenv("PET_VIRTUAL_LOCAL_RANK");
    const char *found = variable && strtol(variable, NULL, 10) ? "PET_VIRTUAL_LOCAL_RANK" : NULL;
    for (; *command; command++)
        if (abbreviates(*command, "--virtual-local-rank") ||
            abbreviates(*command, "--virtual_local_rank"))
            found = *command;
    if (found)
        return fail(FERRY_UNSUPPORTED, "--isolate needs torchrun's real local rank; leave out %s",
                    found);
    return FERRY_OK;
}

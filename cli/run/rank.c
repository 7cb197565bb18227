#include "run/rank.h"

#include "base/numbers.h"
#include "base/settings.h"
#include "rank_variables.h"
#include "run/one_card.h"

#include <stdlib.h>
#include <string.h>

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
    "deepspeed",
};

void export_inventory(const struct inventory *inventory) {
    struct text text = {0};
    text_add(&text, "%d:%s", inventory->nvidia, inventory->intel);
    setenv(setting_name(SETTING_ISOLATE), text.string, true);
}

static bool import_inventory(struct inventory *inventory) {
    const char *text = getenv(setting_name(SETTING_ISOLATE));
    char *colon;
    long nvidia = text ? strtol(text, &colon, 10) : -1;
    if (nvidia < 0 || nvidia > MAX_GPUS || *colon != ':' || strlen(colon + 1) > MAX_GPUS)
        return false;
    *inventory = (struct inventory){.nvidia = (int)nvidia};
    memcpy(inventory->intel, colon + 1, strlen(colon + 1));
    return true;
}

/* For Python, the script or module that it runs. */
static const char *program_name(char **command) {
    if (*command && strncmp(basename(*command), "python", strlen("python")) == 0)
        for (command++; *command && **command == '-'; command++)
            command += command[1] && (strcmp(*command, "-W") == 0 || strcmp(*command, "-X") == 0);
    return *command ? basename(*command) : "";
}

bool is_launcher(char **command) {
    const char *name = program_name(command);
    for (size_t i = 0; i < COUNT_OF(launchers); i++)
        if (strcmp(name, launchers[i]) == 0)
            return true;
    return false;
}

/* torch.distributed.launch and deepspeed give the local rank as an argument too. */
static void zero_argument(char **command, int local_rank) {
    const size_t length = strlen("--local-rank");
    for (; *command; command++) {
        if (strncmp(*command, "--local-rank", length) != 0 &&
            strncmp(*command, "--local_rank", length) != 0)
            continue;
        char *rest = *command + length;
        char *value = *rest == '=' ? rest + 1 : *rest ? NULL : command[1];
        if (value && read_rank(value) == local_rank)
            memcpy(value, "0", sizeof "0");
    }
}

void isolate_if_rank(char **command) {
    const char *real_name = setting_name(SETTING_LOCAL_RANK);
    struct inventory inventory;
    if (!import_inventory(&inventory))
        return;
    if (is_launcher(command)) { /* its ranks must not take these for their own */
        unsetenv("LOCAL_RANK");
        unsetenv(real_name);
        return;
    }
    int local_rank = find_local_rank(), inherited = read_rank(getenv(real_name));
    if (local_rank < 0 || (local_rank == 0 && inherited >= 0))
        return;
    set_number(real_name, local_rank, true);
    setenv("LOCAL_RANK", "0", true);
    zero_argument(command, local_rank);
    if (local_rank == inherited) /* a wrapper script has put the real one back */
        return;
    struct text said = {0};
    keep_one_card(&inventory, local_rank, &said);
    log_line("local rank %d has%s", local_rank, said.length ? said.string : " no card");
}

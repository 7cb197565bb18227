#include "run/isolate.h"

#include "base/settings.h"
#include "rank_variables.h"
#include "run/isolate_state.h"
#include "run/keys.h"
#include "run/launchers.h"
#include "run/one_card.h"
#include "run/rank.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define LIBRARY "libferry_isolate.so"

static void warn_if_mask_is_ignored(void) {
    const char *rival = getenv("NEO_L0_ZE_AFFINITY_MASK") ? "NEO_L0_ZE_AFFINITY_MASK"
                        : getenv("NEO_ZE_AFFINITY_MASK")  ? "NEO_ZE_AFFINITY_MASK"
                                                          : intel_config_file();
    if (rival)
        log_line("%s defeats --isolate: Intel's driver reads it in place of ZE_AFFINITY_MASK",
                 rival);
}

void isolate_prepare(const struct machine *machine) {
    struct isolate_state state;
    isolate_state_read(&state); /* this command may itself run inside a rank */
    inventory_take(&state.inventory, machine);
    gethostname(state.host, sizeof state.host - 1);
    state.command_pid = getpid();
    state.global_rank = read_rank(getenv("RANK"));
    isolate_state_write(&state);
    if (!count_cards_for_ranks(&state.inventory))
        log_line("--isolate finds no discrete card that is not masked, so it only sets LOCAL_RANK");
    if (*state.inventory.intel)
        warn_if_mask_is_ignored();
}

/* Finds the preload library: in ../libexec/ferry once installed, or beside the command in a
 * build. */
static ferry_result find_library(char path[PATH_MAX]) {
    char folder[PATH_MAX], guess[2 * PATH_MAX];
    if (!realpath("/proc/self/exe", folder))
        return fail_system("--isolate cannot find its own program");
    *strrchr(folder, '/') = 0;
    snprintf(guess, sizeof guess, "%s/" LIBRARY, folder);
    if (realpath(guess, path))
        return FERRY_OK;
    snprintf(guess, sizeof guess, "%s/../libexec/ferry/" LIBRARY, folder);
    if (realpath(guess, path))
        return FERRY_OK;
    return fail(FERRY_SYSTEM_ERROR, "--isolate needs %.500s: %m", guess);
}

/* Adds the entry at the end, since a sanitizer or an allocator of the user's must stay first. */
static ferry_result append_path(const char *name, const char *entry) {
    const char *before = getenv(name);
    if (before && strstr(before, entry))
        return FERRY_OK;
    char *value;
    if (asprintf(&value, "%s%s%s", before ? before : "", before && *before ? ":" : "", entry) < 0)
        return fail_system("cannot set a variable");
    setenv(name, value, true);
    free(value);
    return FERRY_OK;
}

static ferry_result preload_library(void) {
    char path[PATH_MAX];
    TRY(find_library(path));
    if (strpbrk(path, ":;"))
        return fail(FERRY_UNSUPPORTED, "--isolate cannot preload %.500s, which has : or ; in it",
                    path);
    if (!strchr(path, ' '))
        return append_path("LD_PRELOAD", path);
    *strrchr(path, '/') = 0; /* spaces separate the entries of LD_PRELOAD */
    TRY(append_path("LD_LIBRARY_PATH", path));
    return append_path("LD_PRELOAD", LIBRARY);
}

ferry_result isolate_command(char **command) {
    bool launches = is_launcher(command);
    /* srun's task is often a script that sets LOCAL_RANK for the real program. */
    bool may_be_wrapper = !getenv("LOCAL_RANK") && mpi_local_rank() < 0;
    TRY(isolate_if_rank(command));
    bool is_rank = getenv(setting_name(SETTING_LOCAL_RANK));
    if (!is_rank || may_be_wrapper)
        TRY(preload_library());
    if (launches)
        log_line("--isolate: each rank will name its card; one that does not sees them all");
    else if (!is_rank)
        log_line("--isolate: %.200s itself sees all cards. A rank that it starts gets one, and "
                 "will name it. (With -n, Ferry starts the ranks.)",
                 command[0]);
    return FERRY_OK;
}

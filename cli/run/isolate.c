#include "run/isolate.h"

#include "base/settings.h"
#include "rank_variables.h"
#include "run/isolate_state.h"
#include "run/keys.h"
#include "run/launchers.h"
#include "run/one_card.h"
#include "run/preload.h"
#include "run/rank.h"

#include <stdlib.h>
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

/* The library is beside the command in a build, and in ../libexec/ferry once installed. */
static ferry_result preload_library(void) {
    static const char *const places[] = {LIBRARY, "../libexec/ferry/" LIBRARY, NULL};
    char path[PATH_MAX];
    TRY(preload_find("--isolate", places, path));
    TRY(preload_check("--isolate", path));
    return preload_add(path);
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

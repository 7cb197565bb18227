#include "run/isolate.h"

#include "rank_variables.h"
#include "run/keys.h"
#include "run/one_card.h"
#include "run/rank.h"

#include <fnmatch.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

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
    struct inventory inventory;
    inventory_take(&inventory, machine);
    export_inventory(&inventory);
    if (!count_cards_for_ranks(&inventory))
        log_line("--isolate finds no discrete card that is not masked, so it only sets LOCAL_RANK");
    if (*inventory.intel)
        warn_if_mask_is_ignored();
}

/* It is installed in ../libexec/ferry, and built beside the command. */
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

/* Last, since a sanitizer or an allocator of the user's must stay first. */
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

/* Every rank would seem to be local rank 0, and get the first card. */
static ferry_result refuse_virtual_ranks(char **command) {
    for (; *command; command++)
        if (fnmatch("--virtual[-_]local[-_]rank", *command, 0) == 0)
            return fail(FERRY_UNSUPPORTED, "--isolate needs the real local rank; leave out %s",
                        *command);
    return FERRY_OK;
}

ferry_result isolate_command(char **command) {
    bool launches = is_launcher(command), is_rank = !launches && find_local_rank() >= 0;
    isolate_if_rank(command);
    if (is_rank)
        return FERRY_OK;
    TRY(refuse_virtual_ranks(command));
    TRY(preload_library());
    if (launches)
        log_line("--isolate: each rank will name its card; one that does not sees them all");
    else
        log_line("--isolate: %.200s itself sees all cards. A process that it starts with "
                 "LOCAL_RANK or MPI's local rank gets one, and will name it. (With -n, Ferry "
                 "starts the ranks.)",
                 command[0]);
    return FERRY_OK;
}

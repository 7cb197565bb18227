/* The Python package runs this for its warnings, and for the driver keys of Ray's workers. As a
 * process of its own, it cannot harm a job. */
#include "base/cure.h"
#include "base/misspelt.h"
#include "base/settings.h"
#include "rank_variables.h"
#include "run/keys.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static int warn_of_mirror(void) {
    static struct machine machine;
    struct settings settings;
    if (settings_read(&settings) != FERRY_OK)
        return EXIT_FAILURE;
    if (settings.number[SETTING_CURE] == CURE_OFF ||
        (cure_is_active() && !cure_denies_peer_access()))
        return EXIT_SUCCESS;
    if (machine_read(&machine, &settings) != FERRY_OK)
        return EXIT_FAILURE;
    int cards = count_visible_intel_cards(&machine);
    if (cards >= 2 && cure_denies_peer_access())
        warn_of_denied_peer_access();
    else if (cards >= 2)
        log_line("warning: this process sees %d Intel cards, so the driver may mirror their memory "
                 "in host RAM until a large model fails. Put `ferry run` in front of the job's "
                 "command, as in `ferry run torchrun --nproc-per-node %d train.py`. (%s=off "
                 "silences this.)",
                 cards, cards, setting_name(SETTING_CURE));
    return EXIT_SUCCESS;
}

/* Prints the driver's keys that are set, under any of their names, as `env -0` does. */
static int print_keys(void) {
    char name[CURE_NAME_BYTES];
    for (int variable = 0; variable < CURE_VARIABLE_COUNT; variable++)
        for (size_t i = 0; i < CURE_SPELLINGS; i++) {
            const char *value = getenv(cure_spell(i, variable, name));
            if (value)
                printf("%s=%s%c", name, value, 0);
        }
    return fflush(stdout) != 0;
}

static int print_cure(void) {
    static struct machine machine;
    struct settings settings;
    if (settings_read(&settings) != FERRY_OK || machine_read(&machine, &settings) != FERRY_OK) {
        log_line("%s", ferry_last_error());
        return EXIT_FAILURE;
    }
    keys_set(&machine, &settings);
    return print_keys();
}

int main(int count, char **arguments) {
    const char *mode = count < 2 ? "" : arguments[1];
    if (strcmp(mode, "keys") == 0)
        return print_keys();
    if (strcmp(mode, "cure") == 0)
        return print_cure();
    if (strcmp(mode, "misspellings") != 0)
        return warn_of_mirror();
    warn_of_misspellings(find_local_rank());
    struct text names = list_misspellings();
    return fputs(names.string, stdout) < 0;
}

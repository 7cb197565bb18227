/* The PyTorch back end runs this for its warnings. As a process of its own, it cannot harm a job.
 */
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

int main(int count, char **arguments) {
    if (count < 2 || strcmp(arguments[1], "misspellings") != 0)
        return warn_of_mirror();
    warn_of_misspellings(find_local_rank());
    struct text names = list_misspellings();
    return fputs(names.string, stdout) < 0;
}

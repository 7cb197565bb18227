/* The PyTorch back end runs this once a job. As a process of its own, it cannot harm the job. */
#include "base/settings.h"
#include "machine/cure.h"
#include "run/keys.h"

#include <stdlib.h>

int main(void) {
    static struct machine machine;
    struct settings settings;
    if (settings_read(&settings) != FERRY_OK)
        return EXIT_FAILURE;
    if (settings.number[SETTING_CURE] == CURE_OFF || cure_is_active())
        return EXIT_SUCCESS;
    const char *snapshot = settings.text[SETTING_SNAPSHOT];
    if (machine_read(&machine, *snapshot ? snapshot : NULL) != FERRY_OK)
        return EXIT_FAILURE;
    int cards = count_visible_intel_cards(&machine);
    if (cards >= 2)
        log_line("warning: this process sees %d Intel cards, so the driver may mirror their memory "
                 "in host RAM until a large model fails. Put `ferry run` in front of the job's "
                 "command, as in `ferry run torchrun --nproc-per-node %d train.py`. (%s=off "
                 "silences this.)",
                 cards, cards, setting_name(SETTING_CURE));
    return EXIT_SUCCESS;
}

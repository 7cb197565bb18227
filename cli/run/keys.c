#include "run/keys.h"

#include "base/settings.h"
#include "base/text.h"
#include "machine/cure.h"
#include "machine/masks.h"

#include <stdlib.h>
#include <unistd.h>

int count_visible_intel_cards(const struct machine *machine) {
    return count_gpus(masks_visible_to_sycl(machine) & machine_cards(machine, PCI_VENDOR_INTEL));
}

const char *intel_config_file(void) {
    return access("igdrcl.config", R_OK) == 0 ? "igdrcl.config"
           : access("neo.config", R_OK) == 0  ? "neo.config"
                                              : NULL;
}

void keys_set(const struct machine *machine) {
    /* Whatever the masks say now, as a job's script may change them. */
    int cards = count_gpus(machine_cards(machine, PCI_VENDOR_INTEL));
    if (cards < 2)
        return;
    struct text set = {0}, opposed = {0};
    for (int i = 0; i < CURE_VARIABLE_COUNT; i++) {
        const struct cure_variable *key = &cure_variables[i];
        if (!cure_current_value(i)) {
            setenv(key->name, key->value, false);
            text_add(&set, "%s%s=%s", set.length ? " " : "", key->name, key->value);
        } else if (!cure_has(i)) {
            text_add(&opposed, " %s=%.20s", key->name, cure_current_value(i));
        }
    }
    if (set.length)
        log_line("set %s, as the driver may mirror the memory of this machine's %d Intel cards in "
                 "host RAM (--no-cure turns this off)",
                 set.string, cards);
    if (count_visible_intel_cards(machine) < 2)
        return;
    if (opposed.length)
        log_line("kept your%s, which %s", opposed.string,
                 cure_is_active() ? "leaves only half of the cure for the mirror in host RAM"
                                  : "defeats the cure: the driver may fill host RAM");
    if (intel_config_file())
        log_line("./%s defeats the cure, unless it holds these keys itself: Intel's driver reads "
                 "it in place of the environment",
                 intel_config_file());
    if (!cure_is_active()) /* the back end need not say it again */
        setenv(setting_name(SETTING_CURE), "off", true);
}

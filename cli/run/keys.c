#include "run/keys.h"

#include "apply_cure.h"
#include "base/settings.h"
#include "base/text.h"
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

void warn_of_denied_peer_access(void) {
    log_line("warning: your %s=0 makes PyTorch's non-blocking copies between cards race, so they "
             "can give wrong data. Unset it: `ferry run` stops the mirror in host RAM without it.",
             cure_variables[CURE_PEER_ACCESS].name);
}

static bool set_and_list(int variable, struct text *list) {
    bool is_new = cure_set(variable);
    if (is_new)
        text_add(list, " %s=%s", cure_variables[variable].name, cure_variables[variable].value);
    return is_new;
}

static void set_missing_keys(int cards) {
    struct text set = {0}, why = {0};
    bool reads_keys = set_and_list(CURE_READ_KEYS, &set);
    if (set_and_list(CURE_PAGE_FAULTS, &set) || reads_keys)
        text_add(&why, "a page fault can reset an Intel card's copy engine");
    if (cards >= 2 && (set_and_list(CURE_DEFER_BACKING, &set) || reads_keys))
        text_add(&why,
                 "%sthe driver may mirror the memory of this machine's %d Intel cards in host RAM",
                 why.length ? ", and " : "", cards);
    if (set.length)
        log_line("set%s, as %s (--no-cure turns this off)", set.string, why.string);
}

static void warn_of_defeat(void) {
    int kept = cure_has(CURE_READ_KEYS) ? CURE_DEFER_BACKING : CURE_READ_KEYS;
    log_line("kept your %s=%.20s, which defeats the cure: the driver may fill host RAM",
             cure_variables[kept].name, cure_current_value(kept));
}

/* This does not warn of page faults that stay on, as opening the card does that. */
void keys_set(const struct machine *machine, const struct settings *settings) {
    /* Count all cards and ignore the masks, as a job's script may change them. */
    int cards = count_gpus(machine_cards(machine, PCI_VENDOR_INTEL));
    if (!cards || settings->number[SETTING_CURE] == CURE_OFF)
        return;
    set_missing_keys(cards);
    if (count_visible_intel_cards(machine) < 2)
        return;
    if (!cure_is_active())
        warn_of_defeat();
    if (cure_denies_peer_access())
        warn_of_denied_peer_access();
    if (intel_config_file())
        log_line("./%s defeats the cure, unless it holds these keys itself: Intel's driver reads "
                 "it in place of the environment",
                 intel_config_file());
    if (!cure_is_active() || cure_denies_peer_access()) /* the back end need not warn again */
        setenv(setting_name(SETTING_CURE), "off", true);
}

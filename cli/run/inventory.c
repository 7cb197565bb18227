#include "run/inventory.h"

#include "base/numbers.h"
#include "list_cards.h"

#include <string.h>

#define DRIVER_TIMEOUT (60 * SECOND)
_Static_assert((int)MAX_CARDS <= MAX_GPUS, "a letter for each");

/* Only a driver knows which GPUs it numbers: sysfs also shows those that a container may not open
 * and integrated graphics that the driver has dropped, and in a sandbox it may show none. */
static const struct cards *ask_driver(enum driver driver, gpu_set in_sysfs) {
    static struct cards cards;
    if (list_cards_in_child(driver, MASKS_IGNORED, DRIVER_TIMEOUT, &cards) == FERRY_OK)
        return &cards;
    if (in_sysfs)
        log_line("--isolate goes by sysfs, as the driver lists no card: %s", ferry_last_error());
    return NULL;
}

static void letters_from_driver(const struct cards *cards, char *letters) {
    for (int i = 0; i < cards->count; i++) {
        int place = 0;
        for (int other = 0; other < cards->count; other++) {
            int order = strcmp(cards->at[other].pci, cards->at[i].pci);
            place += order < 0 || (order == 0 && other < i);
        }
        letters[place] = cards->at[i].integrated ? LETTER_INTEGRATED : LETTER_DISCRETE;
    }
}

static void letters_from_sysfs(const struct machine *machine, gpu_set gpus, char *letters) {
    for (int i = 0; i < machine->gpu_count; i++)
        if (has_gpu(gpus, i))
            *letters++ = (char)(machine->gpus[i].kind == GPU_DISCRETE     ? LETTER_DISCRETE
                                : machine->gpus[i].kind == GPU_INTEGRATED ? LETTER_INTEGRATED
                                                                          : LETTER_OTHER);
}

void inventory_take(struct inventory *inventory, const struct machine *machine) {
    *inventory = (struct inventory){0};
    bool live = machine->root.is_live;
    gpu_set intel = machine_reachable(machine, PCI_VENDOR_INTEL);
    const struct cards *cards =
        live ? ask_driver(DRIVER_ZE, intel & machine_cards(machine, PCI_VENDOR_INTEL)) : NULL;
    if (cards)
        letters_from_driver(cards, inventory->intel);
    else
        letters_from_sysfs(machine, intel, inventory->intel);
    gpu_set nvidia = machine_reachable(machine, PCI_VENDOR_NVIDIA);
    cards = live ? ask_driver(DRIVER_CUDA, nvidia) : NULL;
    inventory->nvidia = cards ? cards->count : count_gpus(nvidia);
}

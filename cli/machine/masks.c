#include "machine/masks.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

#define EVERY_NUMBER UINT64_MAX

/* In this file's sets, bit N stands for the device that the runtime numbers N. */
static uint64_t leading_number(const char *entry) {
    entry += strspn(entry, " ");
    int64_t number = take_decimal(&entry);
    return number >= 0 && number < MAX_GPUS ? UINT64_C(1) << number : 0;
}

static const char *past(const char *text, const char *separators) {
    text += strcspn(text, separators);
    return text + (*text != '\0');
}

static uint64_t numbers_in_mask(const char *mask) {
    if (!mask || !*mask || strcmp(mask, "default") == 0)
        return EVERY_NUMBER;
    uint64_t numbers = 0;
    for (; *mask; mask = past(mask, ","))
        numbers |= leading_number(mask);
    return numbers;
}

static bool is_word(const char *text, const char *word) {
    size_t length = strlen(word);
    return strncasecmp(text, word, length) == 0 && strcspn(text, ":;,. ") == length;
}

/* Gives the devices that one term of a selector picks, such as "level_zero:0,2" or "*:gpu". */
static uint64_t numbers_in_term(const char *term) {
    if (!is_word(term, "level_zero") && !is_word(term, "ext_oneapi_level_zero") &&
        !is_word(term, "*"))
        return 0;
    uint64_t numbers = 0;
    const char *end = term + strcspn(term, ";");
    for (const char *entry = past(term, ":;"); entry < end; entry = past(entry, ",;"))
        numbers |=
            is_word(entry, "*") || is_word(entry, "gpu") ? EVERY_NUMBER : leading_number(entry);
    return numbers;
}

uint64_t masks_selected_numbers(void) {
    const char *selector = getenv("ONEAPI_DEVICE_SELECTOR");
    uint64_t accepted = 0, discarded = 0;
    bool accepts_any = false;
    for (const char *term = selector ? selector : ""; *term; term = past(term, ";")) {
        if (*term == '!') {
            discarded |= numbers_in_term(term + 1);
        } else {
            accepted |= numbers_in_term(term);
            accepts_any = true;
        }
    }
    return (accepts_any ? accepted : EVERY_NUMBER) & ~discarded;
}

static gpu_set pick(const struct machine *machine, gpu_set from, uint64_t numbers) {
    const char *order = getenv("ZE_ENABLE_PCI_ID_DEVICE_ORDER");
    bool is_pci_order = order && strtoll(order, NULL, 10) != 0;
    gpu_set picked = 0;
    for (int is_late = 0; is_late <= 1; is_late++)
        for (int i = 0; i < machine->gpu_count; i++)
            if (has_gpu(from, i) &&
                is_late == (!is_pci_order && machine->gpus[i].kind == GPU_INTEGRATED)) {
                picked |= (numbers & 1) << i;
                numbers >>= 1;
            }
    return picked;
}

gpu_set masks_visible_to_sycl(const struct machine *machine) {
    gpu_set visible = machine_reachable(machine, PCI_VENDOR_INTEL);
    visible = pick(machine, visible, numbers_in_mask(getenv("ZE_AFFINITY_MASK")));
    return pick(machine, visible, masks_selected_numbers());
}

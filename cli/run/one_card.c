#include "run/one_card.h"

#include "base/numbers.h"
#include "machine/masks.h"
#include "rank_variables.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define INTEL_MASK "ZE_AFFINITY_MASK"
#define INTEL_ORDER "ZE_ENABLE_PCI_ID_DEVICE_ORDER"
#define NVIDIA_MASK "CUDA_VISIBLE_DEVICES"

enum { ENTRY_BYTES = 80 };

/* For each card that a rank may have, the mask entry that selects it. */
struct entries {
    int count;
    char at[MAX_GPUS][ENTRY_BYTES];
};

static void add_number(struct entries *entries, long number) {
    snprintf(entries->at[entries->count++], ENTRY_BYTES, "%ld", number);
}

/* Applies the masks to the inventory. If that has no Intel GPU, the user's mask is trusted. */
static gpu_set visible_intel_cards(const struct inventory *inventory) {
    static struct machine machine;
    const char *mask = getenv(INTEL_MASK);
    bool believed = !*inventory->intel && mask && *mask >= '0' && *mask <= '9';
    machine.gpu_count = believed ? MAX_GPUS : (int)strlen(inventory->intel);
    for (int i = 0; i < machine.gpu_count; i++) {
        machine.gpus[i].ids.vendor = PCI_VENDOR_INTEL;
        machine.gpus[i].kind = inventory->intel[i] == LETTER_INTEGRATED ? GPU_INTEGRATED
                               : inventory->intel[i] == LETTER_OTHER    ? GPU_VIRTUAL
                                                                        : GPU_DISCRETE;
    }
    return masks_visible_to_sycl(&machine) & machine_cards(&machine, PCI_VENDOR_INTEL);
}

/* Numbers the Intel cards in PCI order, unless the user has asked for the driver's own order, which
 * puts integrated graphics last. */
static void list_intel(const struct inventory *inventory, struct entries *entries) {
    const char *order = getenv(INTEL_ORDER);
    bool in_pci_order = !order || strtoll(order, NULL, 10) != 0;
    gpu_set cards = visible_intel_cards(inventory);
    entries->count = 0;
    for (int gpu = 0, number = 0; gpu < MAX_GPUS; gpu++) {
        if (has_gpu(cards, gpu))
            add_number(entries, number);
        number += in_pci_order || inventory->intel[gpu] != LETTER_INTEGRATED;
    }
}

/* CUDA keeps the order of its mask, and ignores all from the first entry that names no card. */
static void list_nvidia(const struct inventory *inventory, struct entries *entries) {
    const char *mask = getenv(NVIDIA_MASK);
    entries->count = 0;
    while (!mask && entries->count < inventory->nvidia)
        add_number(entries, entries->count);
    for (const char *entry = mask; entry && entries->count < MAX_GPUS;) {
        entry += strspn(entry, " ");
        size_t length = strcspn(entry, ", ");
        char *after_number;
        long number = strtol(entry, &after_number, 10);
        bool is_uuid = strncmp(entry, "GPU-", 4) == 0 || strncmp(entry, "MIG-", 4) == 0;
        if (is_uuid && length < ENTRY_BYTES)
            snprintf(entries->at[entries->count++], ENTRY_BYTES, "%.*s", (int)length, entry);
        else if (after_number > entry && number >= 0 &&
                 (number < inventory->nvidia || !inventory->nvidia))
            add_number(entries, number);
        else
            return;
        entry = strchr(entry, ',');
        if (entry)
            entry++;
    }
}

int count_cards_for_ranks(const struct inventory *inventory) {
    struct entries nvidia;
    list_nvidia(inventory, &nvidia);
    return MAX(count_gpus(visible_intel_cards(inventory)), nvidia.count);
}

static void set(const char *name, const char *value, struct text *said) {
    setenv(name, value, true);
    text_add(said, " %s=%s", name, value);
}

void keep_one_card(const struct inventory *inventory, int local_rank, struct text *said) {
    struct entries entries;
    list_intel(inventory, &entries);
    const char *mask = getenv(INTEL_MASK);
    if (entries.count == 1 && read_rank(mask) >= 0) {
        /* Keep the mask unchanged: SLURM's mask for a task counts only the cards that the task may
         * open. */
        text_add(said, " " INTEL_MASK "=%s", mask);
    } else if (entries.count) {
        set(INTEL_MASK, entries.at[local_rank % entries.count], said);
        if (*inventory->intel && !getenv(INTEL_ORDER))
            set(INTEL_ORDER, "1", said);
        /* A selector's numbers count what the mask leaves, where the card is now the first. */
        if (!visible_intel_cards(inventory))
            set("ONEAPI_DEVICE_SELECTOR", "level_zero:0", said);
    }
    list_nvidia(inventory, &entries);
    if (entries.count)
        set(NVIDIA_MASK, entries.at[local_rank % entries.count], said);
}

#include "doctor/survey.h"

#include "machine/masks.h"

#include <stdlib.h>
#include <string.h>

static const struct listed_card *find_listed(const struct listing *listing, pci_address address) {
    for (int i = 0; i < listing->count; i++)
        if (listing->cards[i].address == address)
            return &listing->cards[i];
    return NULL;
}

static bool has_every_address(const struct listing *listing) {
    for (int i = 0; i < listing->count; i++)
        if (!is_address(listing->cards[i].address))
            return false;
    return true;
}

/* Adds the cards that a driver lists. Its answers override what sysfs suggests. */
static void add_listed_cards(struct machine *machine, const struct listing *listing, int vendor) {
    bool sysfs_has_cards = machine_cards(machine, vendor);
    for (int i = 0; i < listing->count; i++) {
        const struct listed_card *card = &listing->cards[i];
        if (!is_address(card->address) && sysfs_has_cards)
            continue; /* without an address, it would duplicate a card from sysfs */
        struct gpu *gpu = machine_add_gpu(machine, card->address);
        if (!gpu)
            continue;
        gpu->ids.vendor = vendor;
        gpu->obstacle = OBSTACLE_NONE;
        if (gpu->kind != GPU_VIRTUAL)
            gpu->kind =
                card->is_integrated && vendor == PCI_VENDOR_INTEL ? GPU_INTEGRATED : GPU_DISCRETE;
        if (card->memory_bytes != UNKNOWN)
            gpu->memory_bytes = card->memory_bytes;
    }
}

static void apply_listing(struct survey *survey, int index) {
    struct gpu *gpu = &survey->machine.gpus[index];
    struct gpu_details *details = &survey->details[index];
    bool is_intel = gpu->ids.vendor == PCI_VENDOR_INTEL;
    const struct listing *listing = is_intel ? &survey->probes.ze : &survey->probes.cuda;
    const struct listed_card *card = find_listed(listing, gpu->pci.address);
    if (card && *card->name)
        memcpy(details->name, card->name, NAME_BYTES);
    /* A missing /dev/dri is one finding. The other checks go on as if it were there. */
    if (gpu->obstacle == OBSTACLE_NO_NODE && survey->machine.render_nodes == ABSENT)
        gpu->obstacle = OBSTACLE_NONE;
    if (!card && gpu->kind != GPU_FOREIGN && gpu->obstacle == OBSTACLE_NONE && listing->count &&
        has_every_address(listing))
        gpu->obstacle = OBSTACLE_UNLISTED;
}

/* The NVIDIA cards that the mask leaves. If the driver gave no list, only their number is
 * certain. */
static gpu_set visible_to_cuda(const struct survey *survey) {
    gpu_set reachable = machine_reachable(&survey->machine, PCI_VENDOR_NVIDIA), visible = 0;
    const char *entry = getenv("CUDA_VISIBLE_DEVICES");
    if (!entry || survey->probes.cuda.count)
        return reachable;
    for (; *entry; entry += strspn(entry, ",")) {
        const char *digits = entry + strspn(entry, " ");
        bool is_uuid = starts_with(digits, "GPU-") || starts_with(digits, "MIG-");
        int64_t number = is_uuid ? count_gpus(visible) : take_decimal(&digits);
        if (number == UNKNOWN || number >= count_gpus(reachable))
            break;
        FOR_EACH_GPU (i, reachable)
            if (number-- == 0)
                visible |= only_gpu(i);
        entry += strcspn(entry, ",");
    }
    return visible;
}

static int64_t room_for_trials(const struct host *host) {
    return host->cgroup_room == UNKNOWN ? host->available_bytes
                                        : MIN(host->available_bytes, host->cgroup_room);
}

ferry_result survey_take(struct survey *survey, const char *directory, int64_t timeout) {
    struct machine *machine = &survey->machine;
    struct probes *probes = &survey->probes;
    TRY(root_open(&machine->root, directory));
    struct pci_devices devices;
    pci_find_devices(&machine->root, &devices);
    machine_find_gpus(machine, &devices);
    if (directory)
        probes_read(probes, &machine->root);
    else
        probe_machine(probes, machine, timeout);
    add_listed_cards(machine, &probes->ze, PCI_VENDOR_INTEL);
    add_listed_cards(machine, &probes->cuda, PCI_VENDOR_NVIDIA);
    for (int i = 0; i < machine->gpu_count; i++) {
        survey_gpu(survey, i, &devices);
        apply_listing(survey, i);
    }
    survey->intel = machine_cards(machine, PCI_VENDOR_INTEL);
    survey->nvidia = machine_cards(machine, PCI_VENDOR_NVIDIA);
    survey->visible = (masks_visible_to_sycl(machine) & survey->intel) |
                      (visible_to_cuda(survey) & survey->nvidia);
    survey_host(survey, &devices);
    survey_memory(survey);
    free(devices.all);
    if (!directory && probes->ze.count && count_gpus(survey->visible & survey->intel) >= 2)
        probe_mirror(probes, room_for_trials(&survey->host), timeout);
    return FERRY_OK;
}

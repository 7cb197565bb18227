#include "doctor/links.h"
#include "doctor/survey.h"

#include <string.h>

static struct link read_link(const struct root *root, const struct pci_device *device,
                             const char *speed_file, const char *width_file) {
    char speed[32], width[16];
    pci_read(root, device, speed_file, speed, sizeof speed);
    pci_read(root, device, width_file, width, sizeof width);
    return (struct link){parse_link_speed(speed), parse_link_width(width)};
}

static uint32_t config_word(const unsigned char *config, size_t at) {
    return (uint32_t)config[at] | (uint32_t)config[at + 1] << 8;
}

/* ACS lies beyond the first 64 bytes of configuration space, which only root may read. */
static enum presence read_acs_redirect(const struct root *root, const struct pci_device *device) {
    unsigned char config[CONFIG_BYTES + 1];
    if (pci_read(root, device, "config", (char *)config, sizeof config) < CONFIG_BYTES)
        return PRESENCE_UNKNOWN;
    size_t at = CONFIG_FIRST_EXTENDED;
    for (int seen = 0; seen < CONFIG_BYTES / 8 && at >= CONFIG_FIRST_EXTENDED; seen++) {
        if (at > CONFIG_BYTES - 8)
            return PRESENCE_UNKNOWN;
        if (config_word(config, at) == ACS_CAPABILITY)
            return config_word(config, at + ACS_CONTROL) & ACS_REDIRECTS ? PRESENT : ABSENT;
        at = config_word(config, at + 2) >> 4 & ~3U;
    }
    return at ? PRESENCE_UNKNOWN : ABSENT;
}

static bool is_among(const struct pci_device *device, const struct pci_device **chain, int count) {
    for (int i = 0; i < count; i++)
        if (chain[i]->address == device->address)
            return true;
    return false;
}

static void read_hops(const struct root *root, const struct gpu *gpu, struct gpu_details *details,
                      const struct pci_devices *devices) {
    const struct pci_device *chain[MAX_HOPS] = {&gpu->pci};
    int count = 1;
    for (const struct pci_device *above; count < MAX_HOPS &&
                                         (above = pci_look_up(devices, chain[count - 1]->parent)) &&
                                         !is_among(above, chain, count);)
        chain[count++] = above;

    details->has_place = count > 1 || gpu->pci.is_on_root_bus || pci_bus(gpu->pci.address) == 0;
    details->hop_count = count;
    for (struct hop *hop = details->hops; count--; hop++) {
        const struct pci_device *device = chain[count];
        *hop = (struct hop){
            .address = device->address,
            .ids = pci_read_ids(root, device),
            .current = read_link(root, device, "current_link_speed", "current_link_width"),
            .best = read_link(root, device, "max_link_speed", "max_link_width"),
            .acs_redirect = count ? read_acs_redirect(root, device) : PRESENCE_UNKNOWN};
    }
}

static void read_name(const struct root *root, const struct gpu *gpu, char name[NAME_BYTES]) {
    char path[ROOT_PATH_BYTES], text[1024];
    const char *model = "display adapter";
    if (gpu->ids.vendor == PCI_VENDOR_INTEL)
        model = intel_model(gpu->ids.device)->name;
    if (gpu->ids.vendor == PCI_VENDOR_NVIDIA) {
        path_join(path, "/proc/driver/nvidia/gpus", address_words(gpu->pci.address).string);
        root_read(root, path, "information", text, sizeof text);
        model = value_after(text, "Model:");
        if (!strchr(model, '\n'))
            model = "NVIDIA GPU";
    }
    copy_line(name, NAME_BYTES, model);
}

static int64_t read_guc_version(const struct root *root, const struct gpu *gpu) {
    static const char *const files[] = {"gt0/uc/guc_info", "tile0/gt0/uc/guc_info"};
    static const char marker[] = "found release version ";
    char path[ROOT_PATH_BYTES], text[1024];
    path_join(path, "/sys/kernel/debug/dri", address_words(gpu->pci.address).string);
    for (size_t i = 0; i < COUNT_OF(files); i++) {
        root_read(root, path, files[i], text, sizeof text);
        const char *found = strstr(text, marker);
        if (found)
            return parse_version(found + strlen(marker));
    }
    return UNKNOWN;
}

void survey_gpu(struct survey *survey, int index, const struct pci_devices *devices) {
    const struct root *root = &survey->machine.root;
    const struct gpu *gpu = &survey->machine.gpus[index];
    struct gpu_details *details = &survey->details[index];
    *details = (struct gpu_details){.guc_version = UNKNOWN};
    read_hops(root, gpu, details, devices);
    read_name(root, gpu, details->name);

    char text[32];
    pci_read(root, &gpu->pci, "numa_node", text, sizeof text);
    const char *digits = text;
    int64_t node = take_decimal(&digits);
    details->numa_node = node <= INT16_MAX ? (int)node : UNKNOWN;
    pci_read(root, &gpu->pci, "iommu_group/type", text, sizeof text);
    copy_word(details->iommu_domain, sizeof details->iommu_domain, text, "-");
    snprintf(text, sizeof text, "renderD%d", gpu->render_node);
    details->has_node = gpu->render_node != UNKNOWN && root_has(root, "/dev/dri", text);

    if (intel_family(gpu) == FAMILY_BATTLEMAGE) {
        int64_t version = read_guc_version(root, gpu);
        details->guc_version = version != UNKNOWN ? version : survey->probes.logged_guc_version;
    }
}

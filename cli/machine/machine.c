#include "machine/machine.h"

#include "base/numbers.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

enum { CLASS_DISPLAY = 3, INTEGRATED_SLOT = 2 << 3 /* 0000:00:02.0 */ };

struct gpu *machine_add_gpu(struct machine *machine, pci_address address) {
    struct gpu *gpu = machine->gpus, *end = gpu + machine->gpu_count;
    while (gpu < end && gpu->pci.address < address)
        gpu++;
    if (gpu < end && gpu->pci.address == address)
        return gpu;
    if (machine->gpu_count == MAX_GPUS)
        return NULL;
    memmove(gpu + 1, gpu, (size_t)(end - gpu) * sizeof *gpu);
    machine->gpu_count++;
    *gpu = (struct gpu){.pci = {.address = address, .parent = UNKNOWN},
                        .ids = {UNKNOWN, UNKNOWN, UNKNOWN},
                        .render_node = UNKNOWN,
                        .memory_bytes = UNKNOWN,
                        .bar_bytes = UNKNOWN};
    return gpu;
}

static bool is_gpu(struct pci_ids ids) {
    if (ids.class_code != UNKNOWN)
        return ids.class_code >> 16 == CLASS_DISPLAY;
    return ids.vendor == PCI_VENDOR_INTEL && intel_model(ids.device)->family >= FAMILY_BATTLEMAGE;
}

static void read_driver(const struct root *root, struct gpu *gpu) {
    char text[1024];
    root_link_name(root, gpu->pci.path, "driver", text, sizeof text);
    copy_word(gpu->driver, sizeof gpu->driver, text, "_-");
    if (*gpu->driver)
        return;
    pci_read(root, &gpu->pci, "uevent", text, sizeof text);
    const char *name = value_after(text, "DRIVER=");
    if (strchr(name, '\n'))
        copy_word(gpu->driver, sizeof gpu->driver, name, "_-");
    else if (!*name && *value_after(text, "MODALIAS=") && !root_has(root, gpu->pci.path, "driver"))
        snprintf(gpu->driver, sizeof gpu->driver, "none");
}

static bool has_driver(const struct gpu *gpu, const char *name) {
    return strcmp(gpu->driver, name) == 0;
}

static bool has_intel_driver(const struct gpu *gpu) {
    return has_driver(gpu, "xe") || has_driver(gpu, "i915");
}

static enum gpu_kind judge_kind(const struct root *root, const struct gpu *gpu) {
    bool is_intel = gpu->ids.vendor == PCI_VENDOR_INTEL;
    if (root_has(root, gpu->pci.path, "physfn"))
        return GPU_VIRTUAL;
    if (!is_intel)
        return gpu->ids.vendor == PCI_VENDOR_NVIDIA ? GPU_DISCRETE : GPU_FOREIGN;
    /* An Intel card's virtual functions have the card's own device id, so tell them by their
     * function number. */
    if (pci_function(gpu->pci.address) != 0)
        return GPU_VIRTUAL;
    enum gpu_family family = intel_family(gpu);
    bool is_integrated = family == FAMILY_UNKNOWN ? gpu->pci.address == INTEGRATED_SLOT
                                                  : family == FAMILY_INTEGRATED;
    return is_integrated ? GPU_INTEGRATED : GPU_DISCRETE;
}

static void read_memory(const struct root *root, struct gpu *gpu) {
    char text[1024];
    bool is_intel = gpu->ids.vendor == PCI_VENDOR_INTEL;
    pci_read(root, &gpu->pci, "resource", text, sizeof text);
    gpu->bar_bytes = parse_bar_bytes(text, is_intel ? 2 : 1);
    if (!is_intel && gpu->bar_bytes == UNKNOWN) /* a 64-bit BAR 0 takes BAR 1's place */
        gpu->bar_bytes = parse_bar_bytes(text, 2);
    if (!is_intel)
        return;
    pci_read(root, &gpu->pci, "tile0/physical_vram_size_bytes", text, sizeof text);
    int64_t told = parse_bytes(text), usual = intel_model(gpu->ids.device)->memory_gib * GIB;
    gpu->memory_bytes = told >= GIB && told <= 1024 * GIB ? told : usual ? usual : UNKNOWN;
}

static void note_render_node(const char *directory, const char *name, void *context) {
    (void)directory;
    if (!starts_with(name, "renderD"))
        return;
    name += strlen("renderD");
    int64_t number = take_decimal(&name);
    int *highest = context;
    if (!*name && number <= INT_MAX)
        *highest = MAX(*highest, (int)number);
}

static int find_render_node(const struct root *root, const char *directory, const char *name) {
    char path[ROOT_PATH_BYTES];
    int number = UNKNOWN;
    if (path_join(path, directory, name))
        root_list(root, path, note_render_node, &number);
    return number;
}

/* Copying a tree often drops device nodes, so a snapshot's empty dev/dri says nothing. */
static enum presence find_render_nodes(const struct root *root) {
    char path[ROOT_PATH_BYTES];
    if (find_render_node(root, "/dev", "dri") != UNKNOWN)
        return PRESENT;
    bool shows_absence =
        root_resolve(root, "", "dev", path) == S_IFDIR && !root_has(root, "/dev", "dri");
    return root->is_live || shows_absence ? ABSENT : PRESENCE_UNKNOWN;
}

static bool lacks_node(const struct machine *machine, const struct gpu *gpu) {
    if (machine->render_nodes != PRESENT)
        return machine->render_nodes == ABSENT && machine->root.is_live;
    char name[32];
    snprintf(name, sizeof name, "renderD%d", gpu->render_node);
    return gpu->render_node != UNKNOWN && !root_has(&machine->root, "/dev/dri", name);
}

static enum gpu_obstacle find_obstacle(const struct machine *machine, const struct gpu *gpu) {
    bool is_intel = gpu->ids.vendor == PCI_VENDOR_INTEL;
    if (gpu->kind == GPU_FOREIGN)
        return OBSTACLE_NONE;
    if (*gpu->driver && !(is_intel ? has_intel_driver(gpu) : has_driver(gpu, "nvidia")))
        return OBSTACLE_KERNEL_DRIVER;
    if (!is_intel)
        return OBSTACLE_NONE;
    /* Under xe, the runtime omits a card with a small BAR. A BAR above 1 GiB does not count even if
     * it is smaller than the memory, as it may be a virtual function's, seen by a guest. */
    bool is_on_xe =
        has_driver(gpu, "xe") || (!*gpu->driver && intel_family(gpu) == FAMILY_BATTLEMAGE);
    if (is_on_xe && gpu->bar_bytes != UNKNOWN && gpu->bar_bytes <= GIB)
        return OBSTACLE_SMALL_BAR;
    return lacks_node(machine, gpu) ? OBSTACLE_NO_NODE : OBSTACLE_NONE;
}

static void consider(struct machine *machine, const struct pci_device *device) {
    const struct root *root = &machine->root;
    struct gpu gpu = {.pci = *device,
                      .ids = pci_read_ids(root, device),
                      .memory_bytes = UNKNOWN,
                      .bar_bytes = UNKNOWN};
    if (!is_gpu(gpu.ids) && gpu.ids.class_code != UNKNOWN)
        return;
    if (*device->path)
        read_driver(root, &gpu);
    bool is_nvidia = has_driver(&gpu, "nvidia");
    if (!is_gpu(gpu.ids) && !has_intel_driver(&gpu) && !is_nvidia) {
        machine->unidentified_count += !*gpu.driver || has_driver(&gpu, "none");
        return;
    }
    if (gpu.ids.vendor == UNKNOWN && (is_nvidia || has_intel_driver(&gpu)))
        gpu.ids.vendor = is_nvidia ? PCI_VENDOR_NVIDIA : PCI_VENDOR_INTEL;
    machine->unidentified_count += gpu.ids.vendor == UNKNOWN;
    gpu.kind = judge_kind(root, &gpu);
    if (gpu.kind == GPU_VIRTUAL && !has_intel_driver(&gpu))
        return;
    if (gpu.kind == GPU_DISCRETE)
        read_memory(root, &gpu);
    gpu.render_node = find_render_node(root, device->path, "drm");
    gpu.obstacle = find_obstacle(machine, &gpu);
    struct gpu *place = machine_add_gpu(machine, device->address);
    if (place)
        *place = gpu;
}

/* Adds a card from the NVIDIA driver's own directory, which a sandbox may show without any PCI
 * bus. */
static void add_nvidia_card(const char *directory, const char *name, void *context) {
    (void)directory;
    pci_address address = parse_pci_address(name);
    struct gpu *gpu = address == UNKNOWN ? NULL : machine_add_gpu(context, address);
    if (!gpu || (gpu->ids.vendor != UNKNOWN && gpu->ids.vendor != PCI_VENDOR_NVIDIA))
        return;
    gpu->ids.vendor = PCI_VENDOR_NVIDIA;
    gpu->kind = GPU_DISCRETE;
    gpu->obstacle = OBSTACLE_NONE;
    snprintf(gpu->driver, sizeof gpu->driver, "nvidia");
}

void machine_find_gpus(struct machine *machine, const struct pci_devices *devices) {
    machine->gpu_count = machine->unidentified_count = 0;
    machine->has_pci_list = devices->is_listed;
    machine->render_nodes = find_render_nodes(&machine->root);
    for (int i = 0; i < devices->count; i++)
        consider(machine, &devices->all[i]);
    root_list(&machine->root, "/proc/driver/nvidia/gpus", add_nvidia_card, machine);
}

ferry_result machine_read(struct machine *machine, const struct settings *settings) {
    const char *snapshot = settings->text[SETTING_SNAPSHOT];
    TRY(root_open(&machine->root, *snapshot ? snapshot : NULL));
    struct pci_devices devices;
    pci_find_devices(&machine->root, &devices);
    machine_find_gpus(machine, &devices);
    free(devices.all);
    return FERRY_OK;
}

gpu_set machine_cards(const struct machine *machine, int vendor) {
    gpu_set set = 0;
    for (int i = 0; i < machine->gpu_count; i++)
        if (machine->gpus[i].ids.vendor == vendor && machine->gpus[i].kind == GPU_DISCRETE)
            set |= UINT64_C(1) << i;
    return set;
}

gpu_set machine_reachable(const struct machine *machine, int vendor) {
    gpu_set set = 0;
    for (int i = 0; i < machine->gpu_count; i++)
        if (machine->gpus[i].ids.vendor == vendor && machine->gpus[i].obstacle == OBSTACLE_NONE)
            set |= UINT64_C(1) << i;
    return set;
}

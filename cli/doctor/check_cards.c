/* Whether a job can reach each card, and whether its driver and firmware are known to be bad. */
#include "doctor/findings.h"

#include <inttypes.h>
#include <string.h>

/* Intel's releases 25.44 and 26.27. */
enum { FIRST_BAD_CONTEXT_BUILD = 36015, MENDED_CONTEXT_BUILD = 39122 };
#define CALMER_GUC VERSION(70, 65, 0)

static void check_any_card(struct findings *findings, const struct survey *survey) {
    static const struct diagnosis none = {
        .id = "no-gpu",
        .severity = SEVERITY_INFO,
        .certainty = CERTAIN,
        .message = "There is no discrete Intel or NVIDIA card. Ferry works on CPU tensors.",
        .fix = "If a card is fitted, check its power, and that `lspci` lists it."};
    static const struct diagnosis unknown = {
        .id = "gpus-unknown",
        .severity = SEVERITY_INFO,
        .certainty = POSSIBLE,
        .message = "No card was found, but the list of PCI devices could not be read in full.",
        .fix = "Run `ferry doctor` where /sys is mounted, or take a snapshot there with --save."};
    const struct machine *machine = &survey->machine;
    if (survey->intel || survey->nvidia)
        return;
    if (machine->has_pci_list && !machine->unidentified_count)
        text_add(add_finding(findings, UNKNOWN, &none), "Other display devices: %d.",
                 machine->gpu_count);
    else
        text_add(add_finding(findings, UNKNOWN, &unknown), "%s.",
                 machine->has_pci_list ? "Some devices have no readable class"
                                       : "sysfs shows no PCI bus");
}

static void check_bar(struct findings *findings, const struct gpu *gpu) {
    /* If the card's memory is unknown, compare with 1 GiB: a resized BAR is always larger. */
    bool is_small =
        gpu->memory_bytes == UNKNOWN ? gpu->bar_bytes <= GIB : gpu->bar_bytes < gpu->memory_bytes;
    if (gpu->bar_bytes == UNKNOWN || !is_small)
        return;
    bool is_hidden = gpu->obstacle == OBSTACLE_SMALL_BAR;
    struct diagnosis diagnosis = {
        .id = "small-bar",
        .severity = is_hidden ? SEVERITY_ERROR : SEVERITY_WARNING,
        .certainty = CERTAIN,
        .message = "The card's BAR is smaller than its memory. On the xe kernel driver, Level Zero "
                   "and so PyTorch do not list such a card.",
        .fix = "Turn on Above 4G Decoding and Resizable BAR in the firmware, and turn off CSM. "
               "Then look again: some firmware shows them as on and leaves the BAR small."};
    text_add(add_finding(findings, gpu->pci.address, &diagnosis), "BAR 2: %s. Memory: %s.",
             size_words(gpu->bar_bytes).string, size_words(gpu->memory_bytes).string);
}

static void check_obstacle(struct findings *findings, const struct survey *survey,
                           const struct gpu *gpu) {
    static const struct diagnosis no_node = {
        .id = "no-render-node",
        .severity = SEVERITY_INFO,
        .certainty = CERTAIN,
        .message = "The card has no node in /dev/dri, so jobs here cannot use it.",
        .fix = "If they should, start the container with `--device /dev/dri`."};
    static const struct diagnosis unlisted = {
        .id = "card-not-listed",
        .severity = SEVERITY_WARNING,
        .certainty = MEASURED,
        .message = "Level Zero lists other GPUs, but not this card.",
        .fix = "Upgrade Intel's compute runtime, and give `ferry doctor --explain` the output of "
               "dmesg."};
    struct diagnosis no_driver = {
        .id = "no-kernel-driver",
        .severity = strcmp(gpu->driver, "vfio-pci") == 0 ? SEVERITY_INFO : SEVERITY_WARNING,
        .certainty = CERTAIN,
        .message = "The kernel driver that compute needs is not bound to the card.",
        .fix = gpu->ids.vendor == PCI_VENDOR_INTEL
                   ? "Use a kernel and firmware that know the card; dmesg says why xe or i915 did "
                     "not take it. A card on vfio-pci belongs to a virtual machine."
                   : "Install NVIDIA's own driver. A card on vfio-pci belongs to a virtual "
                     "machine."};
    if (gpu->obstacle == OBSTACLE_KERNEL_DRIVER)
        text_add(add_finding(findings, gpu->pci.address, &no_driver), "Its driver: %s.",
                 gpu->driver);
    if (gpu->obstacle == OBSTACLE_NO_NODE)
        text_add(add_finding(findings, gpu->pci.address, &no_node),
                 "/dev/dri has other nodes, but no renderD%d.", gpu->render_node);
    /* Only Intel cards are reported. CUDA is asked under the user's mask, so its list may have
     * gaps. */
    if (gpu->obstacle == OBSTACLE_UNLISTED && gpu->ids.vendor == PCI_VENDOR_INTEL)
        text_add(add_finding(findings, gpu->pci.address, &unlisted), "GPUs listed: %d.",
                 survey->probes.ze.count);
}

static void check_firmware(struct findings *findings, const struct gpu *gpu, int64_t version) {
    static const struct diagnosis diagnosis = {
        .id = "old-guc-firmware",
        .severity = SEVERITY_WARNING,
        .certainty = POSSIBLE,
        .message = "Engine resets under load were seen with GuC firmware 70.58.0, and fewer with "
                   "70.65.0. No version is proven good, and no library can prevent them.",
        .fix = "Install a newer linux-firmware, rebuild the initramfs, and reboot."};
    if (version != UNKNOWN && version < CALMER_GUC)
        text_add(add_finding(findings, gpu->pci.address, &diagnosis), "GuC %s.",
                 version_words(version).string);
}

/* Checks for render nodes. Gives whether their absence explains why Level Zero sees nothing. */
static bool check_dev_dri(struct findings *findings, const struct survey *survey) {
    const struct machine *machine = &survey->machine;
    struct diagnosis diagnosis = {
        .id = "no-dev-dri",
        .severity = survey->visible & survey->nvidia ? SEVERITY_WARNING : SEVERITY_ERROR,
        .certainty = CERTAIN,
        .message = "There is no render node in /dev/dri, so no job here can use the Intel cards. "
                   "The other findings suppose that this is mended.",
        .fix = "Start the container with `--device /dev/dri -v "
               "/dev/dri/by-path:/dev/dri/by-path`."};
    if (machine->render_nodes == ABSENT) {
        text_add(add_finding(findings, UNKNOWN, &diagnosis), "Intel cards in sysfs: %d.%s",
                 count_gpus(survey->intel), survey->host.is_container ? " It is a container." : "");
        return true;
    }
    if (machine->render_nodes == PRESENCE_UNKNOWN && survey->host.is_container) {
        diagnosis.severity = SEVERITY_INFO;
        diagnosis.certainty = POSSIBLE;
        diagnosis.message = "A container sees the host's cards in sysfs, but can use them only if "
                            "it was given /dev/dri.";
        text_add(add_finding(findings, UNKNOWN, &diagnosis),
                 "The snapshot is of a container, and does not show /dev/dri.");
    }
    return false;
}

static void check_intel_access(struct findings *findings, const struct survey *survey) {
    static const struct diagnosis denied = {
        .id = "render-node-denied",
        .severity = SEVERITY_ERROR,
        .certainty = CERTAIN,
        .message = "This user may not open the cards' nodes in /dev/dri.",
        .fix = "Join the group that owns them, usually `render`, and log in again. For a "
               "container, use --group-add."};
    static const struct diagnosis failed = {
        .id = "level-zero-failure",
        .severity = SEVERITY_WARNING,
        .certainty = MEASURED,
        .message = "Level Zero lists no card, so PyTorch finds no xpu device here.",
        .fix = "Install Level Zero's loader and Intel's compute runtime (libze1 and "
               "libze-intel-gpu1). If they are there, give `ferry doctor --explain` the output of "
               "dmesg."};
    const struct probes *probes = &survey->probes;
    bool should_work = survey->intel & machine_reachable(&survey->machine, PCI_VENDOR_INTEL);
    if (probes->denied_nodes > 0)
        text_add(add_finding(findings, UNKNOWN, &denied), "Nodes refused: %" PRId64 ".",
                 probes->denied_nodes);
    else if (survey->intel && !probes->ze.count && !check_dev_dri(findings, survey) &&
             should_work && *probes->ze.failure)
        text_add(add_finding(findings, UNKNOWN, &failed), "%s.", probes->ze.failure);
}

static void check_cuda_access(struct findings *findings, const struct survey *survey) {
    static const struct diagnosis diagnosis = {
        .id = "cuda-failure",
        .severity = SEVERITY_WARNING,
        .certainty = MEASURED,
        .message = "CUDA lists no card, so PyTorch finds no cuda device here.",
        .fix = "See whether nvidia-smi works. Start a container with `--gpus all`."};
    if (survey->visible & survey->nvidia && *survey->probes.cuda.failure)
        text_add(add_finding(findings, UNKNOWN, &diagnosis), "%s.", survey->probes.cuda.failure);
}

static void check_masks(struct findings *findings, const struct survey *survey) {
    static const struct diagnosis diagnosis = {
        .id = "mask-hides-all-cards",
        .severity = SEVERITY_WARNING,
        .certainty = CERTAIN,
        .message = "The environment's masks leave no discrete card visible.",
        .fix = "Unset them. With ZE_ENABLE_PCI_ID_DEVICE_ORDER=1, integrated graphics usually "
               "takes number 0."};
    gpu_set intel = survey->intel & machine_reachable(&survey->machine, PCI_VENDOR_INTEL);
    gpu_set nvidia = survey->nvidia & machine_reachable(&survey->machine, PCI_VENDOR_NVIDIA);
    if (survey->visible || !(intel | nvidia))
        return;
    struct text *evidence = add_finding(findings, UNKNOWN, &diagnosis);
    if (intel)
        text_add(evidence, "%s; %s%s", variable_words("ZE_AFFINITY_MASK").string,
                 variable_words("ONEAPI_DEVICE_SELECTOR").string, nvidia ? "; " : ".");
    if (nvidia)
        text_add(evidence, "%s.", variable_words("CUDA_VISIBLE_DEVICES").string);
}

static void check_shared_context(struct findings *findings, const struct survey *survey) {
    const struct probes *probes = &survey->probes;
    int64_t has_context = MAX(probes->plain.has_context, probes->cured.has_context);
    bool is_bad_build = probes->runtime_build >= FIRST_BAD_CONTEXT_BUILD &&
                        probes->runtime_build < MENDED_CONTEXT_BUILD;
    if (count_gpus(survey->visible & survey->intel) < 2 ||
        !(has_context == UNKNOWN ? is_bad_build : !has_context))
        return;
    bool has_failed = has_context != UNKNOWN;
    findings->needs_isolation |= has_failed;
    struct diagnosis diagnosis = {
        .id = "multi-card-context",
        .severity = has_failed ? SEVERITY_ERROR : SEVERITY_WARNING,
        .certainty = has_failed ? MEASURED : POSSIBLE,
        .message = "Intel's runtimes from 25.44 to before 26.27 can fail to make a context over "
                   "several cards, which PyTorch does at its start.",
        .fix = "Upgrade the runtime to 26.27 or later, or give each rank one card with `ferry run "
               "--isolate`."};
    struct text *evidence = add_finding(findings, UNKNOWN, &diagnosis);
    text_add(evidence, "Runtime: %s.", runtime_words(probes->runtime_build).string);
    if (has_failed)
        text_add(evidence, " %s.", probes->plain.failure);
}

void check_cards(struct findings *findings, const struct survey *survey) {
    check_any_card(findings, survey);
    FOR_EACH_GPU (i, survey->intel | survey->nvidia) {
        const struct gpu *gpu = &survey->machine.gpus[i];
        if (has_gpu(survey->intel, i))
            check_bar(findings, gpu);
        check_obstacle(findings, survey, gpu);
        check_firmware(findings, gpu, survey->details[i].guc_version);
    }
    check_intel_access(findings, survey);
    check_cuda_access(findings, survey);
    check_masks(findings, survey);
    check_shared_context(findings, survey);
}

/* Checks of host RAM, mainly for the driver's mirror of device memory. */
#include "base/cure.h"
#include "doctor/findings.h"

/* Intel's release 26.09, the first to defer the backing of Battlemage's buffers. */
enum { FIRST_DEFERRING_BUILD = 37435 };

static const char launcher_fix[] =
    "Start the job with `ferry run`, which sets NEOReadDebugKeys=1 EnableDeferBacking=0. Or give "
    "each rank one card, with `ferry run --isolate` or ZE_AFFINITY_MASK.";
static const char isolation_fix[] =
    "Give each rank one card, with `ferry run --isolate` or ZE_AFFINITY_MASK.";

/* Whether the key will have the cure's value under `ferry run`, which keeps a value that the user
 * has set. */
static bool launcher_can_set(int variable) {
    return !cure_current_value(variable) || cure_has(variable);
}

static bool launcher_would_cure(void) {
    return launcher_can_set(CURE_READ_KEYS) &&
           (launcher_can_set(CURE_DEFER_BACKING) || cure_has(CURE_PEER_ACCESS));
}

static gpu_set may_be_battlemage(const struct survey *survey, gpu_set cards) {
    gpu_set found = 0;
    FOR_EACH_GPU (i, cards)
        if (intel_family(&survey->machine.gpus[i]) != FAMILY_OTHER_DISCRETE)
            found |= only_gpu(i);
    return found;
}

static int64_t known_memory(const struct survey *survey, gpu_set cards) {
    int64_t bytes = 0;
    FOR_EACH_GPU (i, cards)
        bytes += MAX(survey->machine.gpus[i].memory_bytes, 0);
    return bytes ? bytes : UNKNOWN;
}

static bool is_short(int64_t have, int64_t need) {
    return have != UNKNOWN && have < need;
}

static void add_trial(struct text *evidence, const struct mirror_trial *trial, const char *how) {
    if (trial_verdict(trial) != PRESENCE_UNKNOWN)
        text_add(evidence, " %s the cure, %s on a card took %s of host RAM.", how,
                 size_words(trial->device_bytes).string, size_words(trial->host_bytes).string);
}

static void add_mirror_evidence(struct text *evidence, const struct survey *survey, gpu_set cards) {
    const struct host *host = &survey->host;
    text_add(evidence, "%d Intel cards are visible. Their memory: %s. Available host RAM: %s.",
             count_gpus(cards), size_words(known_memory(survey, cards)).string,
             size_words(host->available_bytes).string);
    if (host->cgroup_limit != UNKNOWN)
        text_add(evidence, " The cgroup's limit: %s.", size_words(host->cgroup_limit).string);
    text_add(evidence, " Runtime: %s.", runtime_words(survey->probes.runtime_build).string);
    add_trial(evidence, &survey->probes.plain, "Without");
    add_trial(evidence, &survey->probes.cured, "With");
    if (cure_may_owe_to_peer_key(&survey->probes))
        text_add(evidence, " That trial may have had peer access turned off.");
    if (!launcher_would_cure())
        text_add(evidence, " The environment sets the cure's variables to other values.");
}

static void check_mirror(struct findings *findings, const struct survey *survey) {
    const struct probes *probes = &survey->probes;
    const struct host *host = &survey->host;
    gpu_set cards = survey->visible & survey->intel;
    enum presence measured = trial_verdict(cure_is_active() ? &probes->cured : &probes->plain);
    bool is_suspected = !cure_is_active() && count_gpus(may_be_battlemage(survey, cards)) >= 2;
    if (count_gpus(cards) < 2 || measured == ABSENT || (measured != PRESENT && !is_suspected))
        return;
    findings->needs_isolation = trial_verdict(&probes->cured) == PRESENT || !launcher_would_cure();
    int64_t memory = known_memory(survey, cards);
    bool lacks_ram = is_short(host->available_bytes, memory) || is_short(host->ram_bytes, memory) ||
                     is_short(host->cgroup_limit, memory);
    struct diagnosis diagnosis = {
        .id = "host-ram-mirror",
        .severity = lacks_ram ? SEVERITY_ERROR : SEVERITY_WARNING,
        .certainty = measured == PRESENT                ? MEASURED
                     : probes->runtime_build == UNKNOWN ? POSSIBLE
                                                        : LIKELY,
        .message = lacks_ram ? "In a process that sees several cards, Intel's driver mirrors VRAM "
                               "in host RAM, of which there is less. A large model then fails with "
                               "UR_RESULT_ERROR_OUT_OF_RESOURCES while VRAM is still free."
                             : "In a process that sees several cards, Intel's driver mirrors VRAM "
                               "in host RAM. That RAM shows in no process's size, and running out "
                               "of it gives UR_RESULT_ERROR_OUT_OF_RESOURCES.",
        .fix = findings->needs_isolation ? isolation_fix : launcher_fix};
    if (measured != PRESENT && is_short(probes->runtime_build, FIRST_DEFERRING_BUILD)) {
        diagnosis.severity = SEVERITY_INFO;
        diagnosis.certainty = POSSIBLE;
        diagnosis.message = "Runtimes from 26.09 on mirror VRAM in host RAM. This one is older, "
                            "but only a measurement rules the mirror out.";
    }
    add_mirror_evidence(add_finding(findings, UNKNOWN, &diagnosis), survey, cards);
}

static void check_mirror_in_use(struct findings *findings, const struct survey *survey) {
    const struct host *host = &survey->host;
    /* The processes' GTT figures may be mere bookkeeping, so believe them only if that much RAM is
     * in use. */
    bool is_gtt_real = host->available_bytes != UNKNOWN &&
                       host->ram_bytes - host->available_bytes >= host->gtt_in_use;
    int64_t held = host->gpu_active_bytes != UNKNOWN ? host->gpu_active_bytes
                   : is_gtt_real                     ? host->gtt_in_use
                                                     : UNKNOWN;
    if (count_gpus(survey->intel) < 2 || held < 2 * GIB || held < host->vram_in_use / 2)
        return;
    bool has_both = host->gpu_active_bytes != UNKNOWN && host->vram_in_use >= held / 2;
    struct diagnosis diagnosis = {
        .id = "host-ram-mirror-in-use",
        .severity = SEVERITY_WARNING,
        .certainty = has_both ? LIKELY : POSSIBLE,
        .message = "The GPU driver holds much host RAM right now, as it does for a running job "
                   "whose VRAM is mirrored. Pinned memory looks the same.",
        .fix = launcher_fix};
    text_add(add_finding(findings, UNKNOWN, &diagnosis),
             "GPUActive: %s. In the processes that can be read, VRAM: %s, GTT: %s.",
             size_words(host->gpu_active_bytes).string, size_words(host->vram_in_use).string,
             size_words(host->gtt_in_use).string);
}

static void check_keys_are_read(struct findings *findings, const struct survey *survey) {
    static const struct diagnosis diagnosis = {
        .id = "debug-keys-ignored",
        .severity = SEVERITY_WARNING,
        .certainty = CERTAIN,
        .message = "A debug key of Intel's driver is set, but the driver is not told to read it.",
        .fix = "Set NEOReadDebugKeys=1 as well."};
    /* An ignored peer-access key is not reported, as it does harm if the driver reads it. */
    int key = cure_current_value(CURE_DEFER_BACKING) ? CURE_DEFER_BACKING : CURE_PAGE_FAULTS;
    if (survey->intel && cure_current_value(key) && !cure_has(CURE_READ_KEYS))
        text_add(add_finding(findings, UNKNOWN, &diagnosis), "%s is set; %s.",
                 cure_variables[key].name,
                 variable_words(cure_variables[CURE_READ_KEYS].name).string);
}

/* Warns of the peer-access key even without NEOReadDebugKeys, as `ferry run` would set that. */
static void check_peer_key(struct findings *findings, const struct survey *survey) {
    static const struct diagnosis diagnosis = {.id = "peer-copy-race",
                                               .severity = SEVERITY_WARNING,
                                               .certainty = LIKELY,
                                               .message = PEER_KEY_RACES,
                                               .fix = UNSET_THE_PEER_KEY};
    if (count_gpus(survey->visible & survey->intel) >= 2 && cure_has(CURE_PEER_ACCESS) &&
        launcher_can_set(CURE_READ_KEYS))
        text_add(add_finding(findings, UNKNOWN, &diagnosis), "%s is 0.",
                 cure_variables[CURE_PEER_ACCESS].name);
}

static void check_ram_size(struct findings *findings, const struct survey *survey) {
    static const struct diagnosis diagnosis = {
        .id = "low-host-ram",
        .severity = SEVERITY_WARNING,
        .certainty = POSSIBLE,
        .message = "With far less host RAM than one card has VRAM, large allocations can fail: a "
                   "32 GB card gave at most 19.3 GiB on a host with 16 GB.",
        .fix = "Add host RAM, to at least one card's memory."};
    int64_t largest = 0;
    FOR_EACH_GPU (i, survey->intel)
        largest = MAX(largest, survey->machine.gpus[i].memory_bytes);
    if (is_short(survey->host.ram_bytes, largest / 4 * 3))
        text_add(add_finding(findings, UNKNOWN, &diagnosis), "The host has %s, and a card %s.",
                 size_words(survey->host.ram_bytes).string, size_words(largest).string);
}

static void check_shm(struct findings *findings, const struct survey *survey) {
    static const struct diagnosis diagnosis = {
        .id = "small-dev-shm",
        .severity = SEVERITY_INFO,
        .certainty = CERTAIN,
        .audience = FOR_OTHER_LIBRARIES,
        .message = "/dev/shm has little room. Ferry does not use it, but XCCL, NCCL and PyTorch's "
                   "data loaders do.",
        .fix = "Start the container with a larger --shm-size, or remove the files that dead jobs "
               "left there."};
    const struct probes *probes = &survey->probes;
    const int64_t enough = (int64_t)(64 * MIB) + 1;
    if (is_short(probes->shm_bytes, enough) || is_short(probes->shm_free_bytes, enough))
        text_add(add_finding(findings, UNKNOWN, &diagnosis), "Its size: %s. Free: %s.",
                 size_words(probes->shm_bytes).string, size_words(probes->shm_free_bytes).string);
}

void check_memory(struct findings *findings, const struct survey *survey) {
    check_mirror(findings, survey);
    check_mirror_in_use(findings, survey);
    check_keys_are_read(findings, survey);
    check_peer_key(findings, survey);
    check_ram_size(findings, survey);
    check_shm(findings, survey);
}

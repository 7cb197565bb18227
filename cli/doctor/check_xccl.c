/* Known faults of XCCL and the oneCCL below it. A job under `ferry run` uses neither. */
#include "doctor/findings.h"

#include <stdlib.h>
#include <string.h>

static struct text *add_note(struct findings *findings, const char *id, enum certainty certainty,
                             const char *message, const char *fix) {
    struct diagnosis diagnosis = {id, SEVERITY_INFO, certainty, FOR_XCCL, message, fix};
    return add_finding(findings, UNKNOWN, &diagnosis);
}

static bool is_set_to(const char *name, const char *value) {
    const char *actual = getenv(name);
    return actual && strcmp(actual, value) == 0;
}

/* PyTorch allows blanks, and the last mention counts. */
static bool turns_on_expandable_segments(const char *options) {
    static const char key[] = "expandable_segments";
    bool is_on = false;
    for (const char *at = options ? options : ""; (at = strstr(at, key));) {
        at += strlen(key);
        is_on = starts_with(at + strspn(at, " :"), "True");
    }
    return is_on;
}

static void check_expandable_segments(struct findings *findings) {
    static const char *const names[] = {"PYTORCH_ALLOC_CONF", "PYTORCH_CUDA_ALLOC_CONF"};
    static const struct diagnosis diagnosis = {
        .id = "expandable-segments",
        .severity = SEVERITY_WARNING,
        .certainty = LIKELY,
        .audience = FOR_XCCL,
        .message = "With expandable_segments:True, XCCL's large collectives end in DEVICE_LOST. "
                   "Ferry never exports a tensor's memory, which is the likely cause. A hang at "
                   ".item() was seen too, and may be the runtime's own.",
        .fix = "Use `ferry run`. With XCCL, or if the hang remains, take expandable_segments:True "
               "out of PYTORCH_ALLOC_CONF and PYTORCH_CUDA_ALLOC_CONF: both apply to xpu."};
    struct text *evidence = NULL;
    for (size_t i = 0; i < COUNT_OF(names); i++)
        if (turns_on_expandable_segments(getenv(names[i]))) {
            evidence = evidence ? evidence : add_finding(findings, UNKNOWN, &diagnosis);
            text_add(evidence, "%s%s", evidence->length ? "; " : "",
                     variable_words(names[i]).string);
        }
}

static bool has_b60(const struct survey *survey) {
    FOR_EACH_GPU (i, survey->intel)
        if (survey->machine.gpus[i].ids.device == DEVICE_ARC_PRO_B60)
            return true;
    return false;
}

static bool is_release(int64_t version, int major, int minor) {
    return version >= VERSION(major, minor, 0) && version < VERSION(major, minor + 1, 0);
}

static void check_versions(struct findings *findings, const struct survey *survey) {
    const struct probes *probes = &survey->probes;
    int64_t oneccl = probes->oneccl_version;
    if (oneccl >= VERSION(2022, 0, 0) && oneccl <= VERSION(2022, 1, 1) && has_b60(survey) &&
        !is_set_to("CCL_ALLREDUCE", "ring") && !is_set_to("CCL_ALLREDUCE", "direct") &&
        !getenv("CCL_SYCL_ALLREDUCE_SIMPLE_THRESHOLD"))
        text_add(add_note(findings, "xccl-all-reduce-hang", LIKELY,
                          "The default all-reduce of oneCCL 2022.0 to 2022.1.1 hangs on B60s.",
                          "Use `ferry run`. With XCCL, set CCL_ALLREDUCE=ring."),
                 "oneCCL %s.", version_words(oneccl).string);
    bool has_its_torch = probes->torch_is_for_xpu == 1 && is_release(probes->torch_version, 2, 9);
    if (is_release(oneccl, 2021, 15) || (oneccl == UNKNOWN && has_its_torch))
        text_add(add_note(findings, "xccl-wrong-results", LIKELY,
                          "With oneCCL 2021.15, as in torch 2.9, batch_isend_irecv, "
                          "all_to_all_single and AVG have given wrong results without an error.",
                          "Use `ferry run`."),
                 "oneCCL: %s. torch: %s.", version_words(oneccl).string,
                 version_words(probes->torch_version).string);
    if (is_release(oneccl, 2021, 17) && !is_set_to("CCL_ZE_CACHE_OPEN_IPC_HANDLES", "0"))
        text_add(add_note(findings, "xccl-ipc-cache", LIKELY,
                          "oneCCL 2021.17 keeps handles of buffers that a peer has freed, which "
                          "ends in a GPU fault and an endless wait.",
                          "Use `ferry run`. With XCCL, set CCL_ZE_CACHE_OPEN_IPC_HANDLES=0."),
                 "oneCCL %s; %s.", version_words(oneccl).string,
                 variable_words("CCL_ZE_CACHE_OPEN_IPC_HANDLES").string);
}

static void check_container(struct findings *findings, const struct survey *survey) {
    bool lacks_pidfd = survey->probes.has_pidfd_getfd == 0;
    bool lacks_paths = survey->host.nodes_by_path == ABSENT;
    if (!survey->host.is_container || !(lacks_pidfd || lacks_paths))
        return;
    text_add(add_note(findings, "xccl-container", LIKELY,
                      "This container lacks what oneCCL passes memory handles with, so it can "
                      "fail or hang at its start.",
                      "Use `ferry run`. With XCCL, start the container with `--cap-add SYS_PTRACE "
                      "-v /dev/dri/by-path:/dev/dri/by-path`."),
             "Missing: %s%s%s.", lacks_pidfd ? "pidfd_getfd" : "",
             lacks_pidfd && lacks_paths ? " and " : "", lacks_paths ? "/dev/dri/by-path" : "");
}

static void check_routes(struct findings *findings, const struct survey *survey) {
    gpu_set reachable = survey->intel & machine_reachable(&survey->machine, PCI_VENDOR_INTEL);
    if (count_gpus(reachable) >= 2 && count_gpus(survey->visible & survey->intel) == 1 &&
        !getenv("CCL_TOPO_P2P_ACCESS"))
        text_add(add_note(findings, "xccl-one-card-mask", LIKELY,
                          "A rank that sees only its own card makes oneCCL misjudge the machine "
                          "and give up peer-to-peer.",
                          "With XCCL, set CCL_TOPO_P2P_ACCESS=1, but only where peer copies have "
                          "been checked with real data."),
                 "1 of %d cards is visible; CCL_TOPO_P2P_ACCESS is not set.",
                 count_gpus(reachable));
    const char *forced = is_set_to("CCL_TOPO_P2P_ACCESS", "0")  ? "CCL_TOPO_P2P_ACCESS"
                         : is_set_to("CCL_ALLREDUCE", "direct") ? "CCL_ALLREDUCE"
                                                                : NULL;
    if (forced)
        text_add(add_note(findings, "xccl-through-host", CERTAIN,
                          "oneCCL is told to go through the host, where it reaches about 1 GB/s.",
                          "Use `ferry run`, which is made for that route."),
                 "%s.", variable_words(forced).string);
}

void check_xccl(struct findings *findings, const struct survey *survey) {
    const struct machine *machine = &survey->machine;
    bool may_hide_cards =
        !survey->nvidia && (!machine->has_pci_list || machine->unidentified_count);
    if (survey->intel || may_hide_cards)
        check_expandable_segments(findings);
    if (count_gpus(survey->intel) < 2)
        return;
    check_versions(findings, survey);
    check_container(findings, survey);
    check_routes(findings, survey);
}

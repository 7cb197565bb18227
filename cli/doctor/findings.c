#include "doctor/findings.h"

#include <assert.h>
#include <string.h>

const char *const variables_of_interest[] = {"NEOReadDebugKeys",
                                             "NEO_EnableRecoverablePageFaults",
                                             "EnableDeferBacking",
                                             "ForceZeDeviceCanAccessPerReturnValue",
                                             "ZE_AFFINITY_MASK",
                                             "ZE_ENABLE_PCI_ID_DEVICE_ORDER",
                                             "ONEAPI_DEVICE_SELECTOR",
                                             "CUDA_VISIBLE_DEVICES",
                                             "PYTORCH_ALLOC_CONF",
                                             "PYTORCH_CUDA_ALLOC_CONF",
                                             "CCL_ALLREDUCE",
                                             "CCL_SYCL_ALLREDUCE_SIMPLE_THRESHOLD",
                                             "CCL_TOPO_P2P_ACCESS",
                                             "CCL_ZE_CACHE_OPEN_IPC_HANDLES",
                                             NULL};

struct text *add_finding(struct findings *findings, pci_address device,
                         const struct diagnosis *diagnosis) {
    assert(findings->count < MAX_FINDINGS);
    struct finding *place = findings->at, *end = place + findings->count++;
    while (place < end && place->diagnosis.severity <= diagnosis->severity)
        place++;
    memmove(place + 1, place, (size_t)(end - place) * sizeof *place);
    *place = (struct finding){.diagnosis = *diagnosis, .device = device};
    return &place->evidence;
}

void findings_make(struct findings *findings, const struct survey *survey) {
    findings->count = 0;
    findings->needs_isolation = false;
    check_memory(findings, survey);
    check_cards(findings, survey);
    check_links(findings, survey);
    check_peers(findings, survey);
    check_xccl(findings, survey);
}

bool findings_have_error(const struct findings *findings) {
    return findings->count && findings->at[0].diagnosis.severity == SEVERITY_ERROR;
}

struct words recommended_command(const struct survey *survey, const struct findings *findings) {
    /* If no card is visible, recommend the command for the machine as it will be once that is
     * fixed. */
    gpu_set cards = survey->visible ? survey->visible : survey->intel | survey->nvidia;
    int ranks = MAX(count_gpus(cards & survey->intel), count_gpus(cards & survey->nvidia));
    struct words command = {"ferry run -n 2 python train.py"};
    if (ranks)
        snprintf(command.string, sizeof command.string,
                 "ferry run %storchrun --nproc-per-node %d train.py",
                 findings->needs_isolation ? "--isolate " : "", ranks);
    return command;
}

const char *severity_name(enum severity severity) {
    static const char *const names[] = {"error", "warning", "info"};
    return names[severity];
}

const char *certainty_name(enum certainty certainty) {
    static const char *const names[] = {"measured", "certain", "likely", "possible"};
    return names[certainty];
}

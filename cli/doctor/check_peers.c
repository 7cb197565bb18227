/* What stands in the way of copies from card to card. Ferry makes none, so these are notes. */
#include "doctor/findings.h"
#include "doctor/links.h"

#include <string.h>

static struct text *add_note(struct findings *findings, const char *id, enum certainty certainty,
                             const char *message, const char *fix) {
    struct diagnosis diagnosis = {id, SEVERITY_INFO, certainty, FOR_PEER_TO_PEER, message, fix};
    return add_finding(findings, UNKNOWN, &diagnosis);
}

static const char use_ferry[] = "Use `ferry run`, which goes through host memory.";

/* The Intel host bridges through which the kernel lets peers talk are all Xeons'. */
static bool is_intel_client(const struct host *host) {
    static const int xeons[] = {0x3c00, 0x3c01, 0x2f00, 0x2f01, 0x2020, 0x09a2};
    for (size_t i = 0; i < COUNT_OF(xeons); i++)
        if (host->bridge.device == xeons[i])
            return false;
    return host->bridge.vendor == PCI_VENDOR_INTEL && host->bridge.device != UNKNOWN &&
           !host->is_virtual && !strstr(host->processor, "Xeon");
}

static void check_root_ports(struct findings *findings, const struct survey *survey,
                             gpu_set cards) {
    FOR_EACH_GPU (i, cards)
        if (card_edge(survey, i) == 0)
            return;
    if (shared_hops(survey, cards))
        return;
    bool is_refused = is_intel_client(&survey->host);
    struct text *evidence = add_note(
        findings, "cross-root-port", is_refused ? LIKELY : POSSIBLE,
        is_refused
            ? "The cards share no switch, and the kernel refuses peer-to-peer copies through "
              "an Intel desktop processor. Forced on, they gave wrong data and no error."
            : "The cards share no switch, so peer-to-peer copies cross the processor, where "
              "they may be slow or refused.",
        "Use `ferry run`, which goes through host memory, or put the cards behind one switch. "
        "Never add a host bridge to the kernel's allow-list.");
    text_add(evidence, "Root ports:");
    FOR_EACH_GPU (i, cards)
        text_add(evidence, " %s", address_words(survey->details[i].hops[0].address).string);
    if (is_refused)
        text_add(evidence, ". Host bridge: 8086:%04x", survey->host.bridge.device);
    text_add(evidence, ".");
}

/* Checks ACS only on ports below a switch that two cards share. Other traffic goes through the root
 * anyway. */
static void check_acs(struct findings *findings, const struct survey *survey, gpu_set cards) {
    struct text ports = {0};
    FOR_EACH_GPU (i, cards) {
        const struct gpu_details *details = &survey->details[i];
        int turn = MAX_HOPS;
        FOR_EACH_GPU (peer, cards & ~only_gpu(i)) {
            int shared = shared_hops(survey, only_gpu(i) | only_gpu(peer));
            turn = shared ? MIN(turn, shared) : turn;
        }
        for (const struct hop *hop = details->hops + turn; hop < details->hops + details->hop_count;
             hop++)
            if (hop->acs_redirect == PRESENT &&
                !strstr(ports.string, address_words(hop->address).string))
                text_add(&ports, "%s%s", ports.length ? ";" : "",
                         address_words(hop->address).string);
    }
    if (ports.length)
        text_add(add_note(findings, "acs-redirect", CERTAIN,
                          "Bridges between the cards send peer-to-peer traffic up to the "
                          "processor, although the cards share a switch.",
                          "Boot with pci=disable_acs_redir= and these addresses, with their "
                          "semicolons. That weakens the isolation between the devices."),
                 "ACS redirect is on at %s", ports.string);
}

static void check_iommu(struct findings *findings, const struct survey *survey, gpu_set cards) {
    FOR_EACH_GPU (i, cards)
        if (starts_with(survey->details[i].iommu_domain, "DMA")) {
            text_add(add_note(findings, "iommu-translation", POSSIBLE,
                              "The IOMMU translates the cards' addresses, which has corrupted "
                              "peer-to-peer copies without an error.",
                              "Boot with iommu=pt."),
                     "The IOMMU group of %s has the type %s.",
                     address_words(survey->machine.gpus[i].pci.address).string,
                     survey->details[i].iommu_domain);
            return;
        }
}

static void check_b60_slots(struct findings *findings, const struct survey *survey, gpu_set cards) {
    struct text found = {0};
    FOR_EACH_GPU (i, cards & survey->intel)
        if (survey->machine.gpus[i].ids.device == DEVICE_ARC_PRO_B60 && card_edge(survey, i) == 1 &&
            span_above(survey, i, 1).port_best.width == 16)
            text_add(&found, " %s", address_words(survey->machine.gpus[i].pci.address).string);
    if (found.length)
        text_add(add_note(findings, "b60-in-x16-slot", LIKELY,
                          "A B60 has 8 lanes. In a slot set to x16, its two-way peer-to-peer rate "
                          "stops at 33 GB/s rather than over 40.",
                          "Set the slot to x8/x8 in the firmware."),
                 "Directly on a root port of 16 lanes:%s.", found.string);
}

void check_peers(struct findings *findings, const struct survey *survey) {
    gpu_set intel = survey->visible & survey->intel, nvidia = survey->visible & survey->nvidia;
    gpu_set cards = count_gpus(intel) >= count_gpus(nvidia) ? intel : nvidia;
    if (count_gpus(cards) < 2)
        return;
    check_root_ports(findings, survey, cards);
    check_acs(findings, survey, cards);
    check_iommu(findings, survey, cards);
    check_b60_slots(findings, survey, cards);
    if (survey->host.is_virtual)
        text_add(add_note(findings, "virtual-machine", POSSIBLE,
                          "Peer-to-peer copies between cards that are passed through to a virtual "
                          "machine often fail or hang.",
                          use_ferry),
                 "The processor has the flag \"hypervisor\".");
    char release[sizeof survey->host.kernel + 1];
    snprintf(release, sizeof release, "%s\n", survey->host.kernel);
    int64_t kernel = parse_version(release);
    if (cards == intel && kernel != UNKNOWN && kernel < VERSION(7, 0, 0))
        text_add(add_note(findings, "kernel-without-p2p", POSSIBLE,
                          "On one machine, Arc cards had no peer-to-peer on Linux 6.18, and had it "
                          "on 7.0 with the IOMMU off.",
                          "If another library needs peer-to-peer, try Linux 7.0 or later."),
                 "Linux %.*s.", kernel_numbers_length(&survey->host), survey->host.kernel);
    if (count_gpus(nvidia) >= 2)
        text_add(add_note(findings, "nvidia-peer-access", POSSIBLE,
                          "Over PCIe, NVIDIA's driver can report peer access where copies then "
                          "hang or give wrong data. It was not tried here.",
                          "Check peer copies with real data before relying on them, or use `ferry "
                          "run`, which goes through host memory."),
                 "%d NVIDIA cards are visible.", count_gpus(nvidia));
}

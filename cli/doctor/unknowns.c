#include "doctor/findings.h"
#include "doctor/links.h"

struct speaker {
    const struct survey *survey;
    void (*say)(const char *what, void *context);
    void *context;
};

typedef bool gpu_test(const struct survey *survey, int gpu);

static bool lacks_link(const struct survey *survey, int gpu) {
    struct link link = span_above(survey, gpu, card_edge(survey, gpu)).current;
    return link.generation == UNKNOWN || link.width == UNKNOWN;
}

static bool lacks_place(const struct survey *survey, int gpu) {
    return !survey->details[gpu].has_place;
}

static bool lacks_bar(const struct survey *survey, int gpu) {
    return survey->machine.gpus[gpu].bar_bytes == UNKNOWN;
}

static bool lacks_memory(const struct survey *survey, int gpu) {
    return survey->machine.gpus[gpu].memory_bytes == UNKNOWN;
}

static bool lacks_driver(const struct survey *survey, int gpu) {
    return !*survey->machine.gpus[gpu].driver;
}

static bool lacks_guc(const struct survey *survey, int gpu) {
    return intel_family(&survey->machine.gpus[gpu]) == FAMILY_BATTLEMAGE &&
           survey->details[gpu].guc_version == UNKNOWN;
}

static bool lacks_acs(const struct survey *survey, int gpu) {
    const struct gpu_details *details = &survey->details[gpu];
    for (int hop = 1; hop < card_edge(survey, gpu); hop++)
        if (details->hops[hop].acs_redirect == PRESENCE_UNKNOWN)
            return true;
    return false;
}

static void say_of_cards(const struct speaker *speaker, const char *what, gpu_test *lacks) {
    const struct survey *survey = speaker->survey;
    gpu_set cards = survey->intel | survey->nvidia, lacking = 0;
    FOR_EACH_GPU (i, cards)
        lacking |= lacks(survey, i) ? only_gpu(i) : 0;
    struct text line = {0};
    text_add(&line, "%s, for", what);
    if (lacking == cards && count_gpus(cards) > 1)
        text_add(&line, " every card");
    else
        FOR_EACH_GPU (i, lacking)
            text_add(&line, " %s", address_words(survey->machine.gpus[i].pci.address).string);
    if (lacking)
        speaker->say(line.string, speaker->context);
}

static void say_if(const struct speaker *speaker, bool is_unknown, const char *what) {
    if (is_unknown)
        speaker->say(what, speaker->context);
}

static void say_of_trial(const struct speaker *speaker, const struct mirror_trial *trial,
                         const char *how) {
    struct text line = {0};
    text_add(&line, "the mirror's cost %s the cure: %s", how,
             *trial->failure ? trial->failure : "not measured");
    say_if(speaker, trial_verdict(trial) == PRESENCE_UNKNOWN, line.string);
}

static void say_of_listing(const struct speaker *speaker, const struct listing *listing,
                           const char *driver) {
    struct text line = {0};
    text_add(&line, "the cards of %s: %s", driver, listing->failure);
    say_if(speaker, *listing->failure, line.string);
}

void list_unknowns(const struct survey *survey, void (*say)(const char *what, void *context),
                   void *context) {
    const struct speaker *speaker = &(struct speaker){survey, say, context};
    const struct machine *machine = &survey->machine;
    const struct probes *probes = &survey->probes;
    say_if(speaker, !machine->has_pci_list, "the list of PCI devices");
    say_if(speaker, machine->unidentified_count, "what some PCI devices are");
    say_if(speaker, survey->host.available_bytes == UNKNOWN, "the available host RAM");
    say_if(speaker, !*survey->host.kernel, "the kernel's version");
    say_of_cards(speaker, "the place in the PCI tree", lacks_place);
    say_of_cards(speaker, "the link", lacks_link);
    say_of_cards(speaker, "the BAR", lacks_bar);
    say_of_cards(speaker, "the memory size", lacks_memory);
    say_of_cards(speaker, "the kernel driver", lacks_driver);
    say_of_cards(speaker, "the GuC firmware's version (needs root)", lacks_guc);
    say_of_cards(speaker, "ACS on the switch (needs root)", lacks_acs);
    if (!survey->intel && !survey->nvidia) {
        say_of_listing(speaker, &probes->ze, "Level Zero");
        say_of_listing(speaker, &probes->cuda, "CUDA");
    }
    if (!survey->intel)
        return;
    say_if(speaker, machine->render_nodes == PRESENCE_UNKNOWN, "the nodes in /dev/dri");
    say_if(speaker, probes->runtime_build == UNKNOWN, "the version of Intel's compute runtime");
    say_if(speaker, probes->oneccl_version == UNKNOWN, "the version of oneCCL, if there is one");
    if (count_gpus(survey->visible & survey->intel) >= 2) {
        say_of_trial(speaker, &probes->plain, "without");
        say_of_trial(speaker, &probes->cured, "with");
        say_if(speaker, cure_may_owe_to_peer_key(probes),
               "the mirror's cost with EnableDeferBacking=0 alone: the trial may have had "
               "ForceZeDeviceCanAccessPerReturnValue=0, which `ferry run` does not set");
    }
}

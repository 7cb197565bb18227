/* What the checks conclude from a survey and the environment. */
#pragma once

#include "base/text.h"
#include "doctor/survey.h"

enum severity { SEVERITY_ERROR, SEVERITY_WARNING, SEVERITY_INFO };

enum certainty {
    MEASURED, /* seen to happen here */
    CERTAIN,  /* follows from what was read */
    LIKELY,   /* what was read fits several reports */
    POSSIBLE, /* few reports, or a fact is unknown */
};

enum audience { FOR_EVERY_JOB, FOR_XCCL, FOR_PEER_TO_PEER, FOR_OTHER_LIBRARIES };

struct diagnosis {
    const char *id;
    enum severity severity;
    enum certainty certainty;
    enum audience audience;
    const char *message, *fix;
};

/* Texts that the checks and --explain share. */
#define PEER_KEY_RACES                                                                             \
    "A debug key turns peer access off. PyTorch then copies between cards through a CPU tensor, "  \
    "and with non_blocking=True it reads that too early, which gives wrong data and no error."
#define UNSET_THE_PEER_KEY                                                                         \
    "Unset ForceZeDeviceCanAccessPerReturnValue. `ferry run` stops the mirror without it, though " \
    "that of Ferry 0.1.0 set it."

struct finding {
    struct diagnosis diagnosis;
    pci_address device; /* or UNKNOWN */
    struct text evidence;
};

/* Room for a few findings for each card, and for those about the whole machine. */
enum { MAX_FINDINGS = 5 * MAX_GPUS + 32 };

struct findings {
    int count;
    struct finding at[MAX_FINDINGS]; /* the gravest first */
    bool needs_isolation;            /* each process must see only one card */
};

void findings_make(struct findings *findings, const struct survey *survey);
bool findings_have_error(const struct findings *findings);
struct words recommended_command(const struct survey *survey, const struct findings *findings);
/* Calls `say` for each fact that a check needed and did not have. */
void list_unknowns(const struct survey *survey, void (*say)(const char *what, void *context),
                   void *context);

const char *severity_name(enum severity severity);
const char *certainty_name(enum certainty certainty);

/* Adds a finding. Gives its evidence to fill in, which is valid until the next call. */
struct text *add_finding(struct findings *findings, pci_address device,
                         const struct diagnosis *diagnosis);

void check_memory(struct findings *findings, const struct survey *survey);
void check_cards(struct findings *findings, const struct survey *survey);
void check_links(struct findings *findings, const struct survey *survey);
void check_peers(struct findings *findings, const struct survey *survey);
void check_xccl(struct findings *findings, const struct survey *survey);

/* Every variable that a check reads; NULL ends it. */
extern const char *const variables_of_interest[];

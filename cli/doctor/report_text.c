#include "doctor/report.h"

#include "terminal.h"

#include <stdlib.h>
#include <string.h>

static void print_host(const struct survey *survey) {
    const struct host *host = &survey->host;
    printf("Machine%s\n", survey->machine.root.is_live ? "" : " (a snapshot)");
    printf("  %s%s%s\n", *host->processor ? host->processor : "Processor unknown",
           host->is_virtual ? ", virtual" : "", host->is_container ? ", in a container" : "");
    printf("  RAM %s, available %s", size_words(host->ram_bytes).string,
           size_words(host->available_bytes).string);
    if (host->cgroup_limit != UNKNOWN)
        printf(", cgroup limit %s", size_words(host->cgroup_limit).string);
    printf("\n");
}

static void print_row(const char *name, const char *value) {
    printf("  %-18s%s\n", name, *value ? value : "unknown");
}

static void print_versions(const struct survey *survey) {
    const struct probes *probes = &survey->probes;
    printf("\nVersions\n");
    print_row("Ferry", ferry_version());
    print_row("Linux", survey->host.kernel);
    print_row("torch", version_words(probes->torch_version).string);
    if (survey->intel) {
        print_row("Intel runtime", probes->runtime_build == UNKNOWN
                                       ? probes->ze.version
                                       : runtime_words(probes->runtime_build).string);
        print_row(
            "GuC firmware",
            version_words(survey->details[__builtin_ctzll(survey->intel)].guc_version).string);
        print_row("oneCCL", version_words(probes->oneccl_version).string);
    }
    if (survey->nvidia) {
        print_row("NVIDIA driver", survey->host.nvidia_driver);
        print_row("Driver API", probes->cuda.version);
    }
}

static void print_environment(void) {
    const char *heading = "\nEnvironment\n";
    for (const char *const *name = variables_of_interest; *name; name++)
        if (getenv(*name)) {
            printf("%s  %s\n", heading, variable_words(*name).string);
            heading = "";
        }
}

static void print_trial(const struct mirror_trial *trial, const char *how) {
    if (trial_verdict(trial) != PRESENCE_UNKNOWN)
        printf("  %-18s%s on a card took %s of host RAM\n", how,
               size_words(trial->device_bytes).string, size_words(trial->host_bytes).string);
}

void print_paragraph(const char *label, const char *text) {
    enum { COLUMNS = 98 };
    size_t margin = strlen(label), width = COLUMNS - margin;
    for (; *text; label = "") {
        size_t length = strlen(text);
        const char *space = length > width ? memrchr(text, ' ', width + 1) : NULL;
        if (space)
            length = (size_t)(space - text);
        printf("%-*s%.*s\n", (int)margin, label, (int)length, text);
        text += length + (space != NULL);
    }
}

void print_severity(enum severity severity) {
    static const enum colour colours[] = {
        [SEVERITY_ERROR] = RED, [SEVERITY_WARNING] = YELLOW, [SEVERITY_INFO] = PLAIN};
    print_coloured(colours[severity], severity_name(severity));
}

static void print_finding(const struct finding *finding) {
    static const char *const audiences[] = {"", "; XCCL only", "; peer-to-peer only",
                                            "; other libraries only"};
    const struct diagnosis *diagnosis = &finding->diagnosis;
    printf("  ");
    print_severity(diagnosis->severity);
    printf(": %s", diagnosis->id);
    if (is_address(finding->device))
        printf(" on %s", address_words(finding->device).string);
    printf(" (%s%s)\n", certainty_name(diagnosis->certainty), audiences[diagnosis->audience]);
    print_paragraph("    what:     ", diagnosis->message);
    print_paragraph("    evidence: ", finding->evidence.string);
    print_paragraph("    fix:      ", diagnosis->fix);
}

static void print_unknown(const char *what, void *context) {
    const char **heading = context;
    printf("%s  %s\n", *heading, what);
    *heading = "";
}

void report_as_text(const struct survey *survey, const struct findings *findings) {
    const struct probes *probes = &survey->probes;
    print_host(survey);
    report_tree(survey);
    print_versions(survey);
    print_environment();
    if (trial_verdict(&probes->plain) != PRESENCE_UNKNOWN ||
        trial_verdict(&probes->cured) != PRESENCE_UNKNOWN)
        printf("\nThe mirror, measured\n");
    print_trial(&probes->plain, "without the cure");
    print_trial(&probes->cured, "with the cure");
    if (cure_may_owe_to_peer_key(probes))
        print_row("", "(in a trial that may have had peer access turned off)");
    const char *heading = "\nUnknown: could not be read\n";
    list_unknowns(survey, print_unknown, (void *)&heading);
    printf("\nFindings\n%s", findings->count ? "" : "  none\n");
    for (int i = 0; i < findings->count; i++)
        print_finding(&findings->at[i]);
    printf("\nRecommended\n  %s\n", recommended_command(survey, findings).string);
}

#include "doctor/explain.h"

#include "base/numbers.h"
#include "base/text.h"
#include "cli.h"
#include "doctor/explain_clues.h"
#include "doctor/report.h"
#include "json.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct match {
    const struct known_failure *failure;
    const char *device;
    const struct sighting *evidence[2];
    int evidence_count;
};

static bool read_log(const char *path, struct clues *clues) {
    static uint8_t block[64 * KIB];
    FILE *log = strcmp(path, "-") == 0 ? stdin : fopen(path, "rb");
    clues_begin(clues);
    while (log && !feof(log) && !ferror(log))
        lines_add(&clues->reader, block, fread(block, 1, sizeof block, log));
    bool whole = log && !ferror(log);
    if (!whole)
        log_line("cannot read %s: %m", path);
    if (log && log != stdin)
        fclose(log);
    lines_end(&clues->reader);
    return whole;
}

static bool fits(const struct known_failure *failure, const struct clues *clues) {
    return clues->counts[failure->clue] && (!failure->also || clues->counts[failure->also]) &&
           !clues->counts[failure->unless];
}

static struct match make_match(const struct known_failure *failure, const struct clues *clues,
                               const struct sighting *sighting) {
    struct match match = {failure, *sighting->device ? sighting->device : NULL, {sighting}, 1};
    const struct sighting *other = clues->sightings[failure->also];
    if (failure->also && strcmp(other->text, sighting->text) != 0) {
        bool earlier = clues_line_number(clues, other) < clues_line_number(clues, sighting);
        match.evidence[earlier] = sighting;
        match.evidence[!earlier] = other;
        match.evidence_count = 2;
    }
    return match;
}

static struct text quote_lines(const struct match *match, const struct clues *clues,
                               const char *separator) {
    struct text text = {0};
    for (int i = 0; i < match->evidence_count; i++)
        text_add(&text, "%sline %" PRIu64 ": %s", i ? separator : "",
                 clues_line_number(clues, match->evidence[i]), match->evidence[i]->text);
    return text;
}

static void write_json(struct json *json, const struct match *match, const struct clues *clues) {
    json_begin_object(json, NULL);
    json_string(json, "id", match->failure->id);
    json_string(json, "severity", severity_name(match->failure->severity));
    json_string(json, "device", match->device);
    json_string(json, "message", match->failure->message);
    json_string(json, "fix", match->failure->fix);
    struct text evidence = quote_lines(match, clues, "\n");
    json_string(json, "evidence", evidence.string);
    json_string(json, "certainty", certainty_name(match->failure->certainty));
    json_begin_array(json, "lines");
    for (int i = 0; i < match->evidence_count; i++) {
        json_begin_object(json, NULL);
        json_integer(json, "number", (int64_t)clues_line_number(clues, match->evidence[i]));
        json_string(json, "text", match->evidence[i]->text);
        json_end_object(json);
    }
    json_end_array(json);
    json_end_object(json);
}

static void write_text(const struct match *match, const struct clues *clues) {
    const struct known_failure *failure = match->failure;
    print_severity(failure->severity);
    printf(": %s%s%s (%s)\n", failure->id, match->device ? " on " : "",
           match->device ? match->device : "", certainty_name(failure->certainty));
    struct text evidence = quote_lines(match, clues, "\n  ");
    printf("  %s\n", evidence.string);
    print_paragraph("  why: ", failure->message);
    print_paragraph("  fix: ", failure->fix);
    putchar('\n');
}

/* Writes text if `json` is NULL. Gives whether a finding is an error. */
static bool write_findings(const struct clues *clues, struct json *json) {
    const char *last_id = "";
    bool has_error = false;
    for (size_t row = 0; row < known_failure_count; row++) {
        const struct known_failure *failure = &known_failures[row];
        if (!fits(failure, clues) || strcmp(failure->id, last_id) == 0)
            continue;
        last_id = failure->id;
        has_error |= failure->severity == SEVERITY_ERROR;
        for (int i = 0; i < clues->counts[failure->clue]; i++) {
            struct match match = make_match(failure, clues, &clues->sightings[failure->clue][i]);
            if (json)
                write_json(json, &match, clues);
            else
                write_text(&match, clues);
        }
    }
    if (!json && !*last_id)
        puts("The log shows no failure that Ferry knows. `ferry doctor` checks the machine.");
    return has_error;
}

int explain_command(const char *path, bool as_json) {
    static struct clues clues;
    if (!read_log(path, &clues))
        return EXIT_USAGE;
    if (!as_json)
        return write_findings(&clues, NULL);
    struct json json = {0};
    json_begin_object(&json, NULL);
    json_begin_array(&json, "findings");
    bool has_error = write_findings(&clues, &json);
    json_end_array(&json);
    json_end_object(&json);
    return has_error;
}

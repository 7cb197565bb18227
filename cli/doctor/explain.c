#include "doctor/explain.h"

#include "base/numbers.h"
#include "base/text.h"
#include "cli.h"
#include "doctor/explain_input.h"
#include "doctor/report.h"
#include "json.h"

#include <assert.h>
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

static bool fits(const struct known_failure *failure, const struct clues *clues) {
    for (int i = 0; i < MAX_UNLESS; i++)
        if (clues_find(clues, failure->unless[i]))
            return false;
    return clues_find(clues, failure->clue) && (!failure->also || clues_find(clues, failure->also));
}

/* The rows that are reported, the gravest first, and else in the table's order. */
struct ranking {
    const struct known_failure *rows[2 * MAX_CLUES];
    int count, counts[SEVERITY_INFO + 1];
};

static bool has_id(const struct ranking *ranking, const char *id) {
    for (int i = 0; i < ranking->count; i++)
        if (strcmp(ranking->rows[i]->id, id) == 0)
            return true;
    return false;
}

static void rank_failures(struct ranking *ranking, const struct clues *clues) {
    assert(known_failure_count <= COUNT_OF(ranking->rows));
    for (enum severity severity = SEVERITY_ERROR; severity <= SEVERITY_INFO; severity++) {
        for (size_t row = 0; row < known_failure_count; row++) {
            const struct known_failure *failure = &known_failures[row];
            if (failure->severity != severity || has_id(ranking, failure->id) ||
                (failure->is_last_resort && ranking->count) || !fits(failure, clues))
                continue;
            ranking->rows[ranking->count++] = failure;
            ranking->counts[severity]++;
        }
    }
}

static struct match make_match(const struct known_failure *failure, const struct clues *clues,
                               const struct clue_record *record, int index) {
    const struct sighting *sighting = &record->sightings[index], *other = NULL;
    struct match match = {failure, *sighting->device ? sighting->device : NULL, {sighting}, 1};
    if (failure->clue->after)
        other = &record->opening;
    else if (failure->also)
        other = clues_find(clues, failure->also)->sightings;
    if (other && strcmp(other->text, sighting->text) != 0) {
        bool earlier = other->place.offset < sighting->place.offset;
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
    json_string(json, "check", match->failure->check);
    json_string(json, "fix", match->failure->fix);
    json_string(json, "source", match->failure->source);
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
    if (failure->check)
        print_paragraph("  check: ", failure->check);
    print_paragraph("  fix: ", failure->fix);
    printf("  source: %s\n\n", failure->source);
}

/* Writes text if `json` is NULL. */
static void write_findings(const struct ranking *ranking, const struct clues *clues,
                           struct json *json) {
    for (int row = 0; row < ranking->count; row++) {
        const struct clue_record *record = clues_find(clues, ranking->rows[row]->clue);
        for (int i = 0; i < record->count; i++) {
            struct match match = make_match(ranking->rows[row], clues, record, i);
            if (json)
                write_json(json, &match, clues);
            else
                write_text(&match, clues);
        }
    }
}

static void write_conclusion(const struct ranking *ranking) {
    if (ranking->counts[SEVERITY_ERROR] > 1)
        printf("Several errors fit this log, and the likeliest cause comes first: %s.\n",
               ranking->rows[0]->id);
    else if (!ranking->counts[SEVERITY_ERROR] && !ranking->counts[SEVERITY_WARNING])
        puts("The log shows no failure that Ferry knows. `ferry doctor` checks the machine.");
}

int explain_command(const char *path, bool as_json) {
    static struct clues clues;
    if (read_log(path, &clues) != FERRY_OK) {
        log_line("%s", ferry_last_error());
        return EXIT_USAGE;
    }
    struct ranking ranking = {0};
    rank_failures(&ranking, &clues);
    if (as_json) {
        struct json json = {0};
        json_begin_object(&json, NULL);
        json_begin_array(&json, "findings");
        write_findings(&ranking, &clues, &json);
        json_end_array(&json);
        json_end_object(&json);
    } else {
        write_findings(&ranking, &clues, NULL);
        write_conclusion(&ranking);
    }
    return ranking.counts[SEVERITY_ERROR] ? EXIT_FAILURE : EXIT_SUCCESS;
}

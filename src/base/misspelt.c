#include "base/misspelt.h"

#include "base/settings.h"

#include <ctype.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define PREFIX "FERRY_"

/* Scores two names by their longest common subsequence, relative to their lengths. Unlike an edit
 * distance, this matches a part of a long name to that name rather than to a short one. */
static double likeness(const char *typed, const char *known) {
    size_t length = strlen(typed), shared[VARIABLE_NAME_BYTES] = {0};
    for (const char *character = known; *character; character++)
        for (size_t i = 0, diagonal = 0; i < length; i++) {
            size_t above = shared[i + 1];
            shared[i + 1] = toupper((unsigned char)typed[i]) == *character ? diagonal + 1
                                                                           : MAX(above, shared[i]);
            diagonal = above;
        }
    return (double)shared[length] / (double)(length + strlen(known));
}

static const char *nearest_setting(const char *name) {
    const char *nearest = NULL;
    double best = -1;
    for (int i = 0; i < SETTING_COUNT; i++) {
        double score = likeness(name + strlen(PREFIX), setting_name(i) + strlen(PREFIX));
        if (score > best) {
            best = score;
            nearest = setting_name(i);
        }
    }
    return nearest;
}

bool next_misspelling(struct misspelling *found) {
    while (environ && environ[found->position]) {
        const char *entry = environ[found->position++], *equals = strchr(entry, '=');
        /* An empty variable counts as unset. */
        if (strncmp(entry, PREFIX, strlen(PREFIX)) != 0 || !equals || !equals[1])
            continue;
        snprintf(found->name, sizeof found->name, "%.*s", (int)(equals - entry), entry);
        found->nearest = nearest_setting(found->name);
        if (strcmp(found->name, found->nearest) != 0)
            return true;
    }
    return false;
}

static bool was_warned_of(const char *name) {
    const char *list = getenv(setting_name(SETTING_WARNED));
    size_t length = strlen(name);
    for (const char *at = list; at && (at = strstr(at, name)); at++)
        if ((at == list || at[-1] == ',') && (!at[length] || at[length] == ','))
            return true;
    return false;
}

void warn_of_misspellings(int rank) {
    static atomic_bool has_looked;
    if (rank > 0 || atomic_exchange(&has_looked, true))
        return;
    for (struct misspelling found = {0}; next_misspelling(&found);) {
        if (was_warned_of(found.name))
            continue;
        struct text name = {0};
        text_add_quoted(&name, found.name);
        log_line("warning: %s is no setting, and has no effect; the nearest is %s", name.string,
                 found.nearest);
    }
}

struct text list_misspellings(void) {
    struct text list = {0};
    for (struct misspelling found = {0}; next_misspelling(&found);)
        text_add(&list, "%s%s", list.length ? "," : "", found.name);
    return list;
}

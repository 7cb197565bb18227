#include "run/isolate_state.h"

#include "base/settings.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { NVIDIA, INTEL, HOST, COMMAND_PID, GLOBAL_RANK, RANK_ABOVE, FIELDS_BEFORE_MASKS };

bool isolate_state_read(struct isolate_state *state) {
    *state = (struct isolate_state){.rank_above = NO_RANK_ABOVE};
    const char *value = getenv(setting_name(SETTING_ISOLATE));
    struct text copy = {0};
    text_add(&copy, "%s", value ? value : "");
    char *fields[FIELDS_BEFORE_MASKS], *rest = copy.string;
    for (int i = 0; i < FIELDS_BEFORE_MASKS; i++)
        fields[i] = strsep(&rest, ",");
    long nvidia = rest ? strtol(fields[NVIDIA], NULL, 10) : -1;
    if (nvidia < 0 || nvidia > MAX_GPUS)
        return false;
    state->inventory.nvidia = (int)nvidia;
    snprintf(state->inventory.intel, sizeof state->inventory.intel, "%s", fields[INTEL]);
    snprintf(state->host, sizeof state->host, "%s", fields[HOST]);
    state->command_pid = (int)strtol(fields[COMMAND_PID], NULL, 10);
    state->global_rank = (int)strtol(fields[GLOBAL_RANK], NULL, 10);
    state->rank_above = (int)strtol(fields[RANK_ABOVE], NULL, 10);
    text_add(&state->masks, "%s", rest);
    return true;
}

void isolate_state_write(const struct isolate_state *state) {
    struct text text = {0};
    text_add(&text, "%d,%s,%s,%d,%d,%d,%s", state->inventory.nvidia, state->inventory.intel,
             state->host, state->command_pid, state->global_rank, state->rank_above,
             state->masks.string);
    setenv(setting_name(SETTING_ISOLATE), text.string, true);
}

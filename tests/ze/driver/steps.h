/* What one append asks for. A step goes to a stream at once, or is recorded for replays. */
#pragma once

#include "events.h"

struct step {
    struct command command;
    struct event *signal;
    uint32_t wait_count;
    struct event **waits;
    /* The list's engine and wish for offload, which a replay on another list keeps. */
    uint32_t ordinal;
    bool offloads_copies;
};

/* An immediate list or a command queue. Its steps run in order, even across engines. */
struct stream {
    struct card *card;
    struct ticket last;
};

struct recording {
    struct recorded_step *first, *last;
};

void submit_step(struct stream *stream, const struct step *step);
/* Takes a stream. */
bool has_drained(const void *stream);

/* Keeps a copy of the step, and gives that. */
struct step *record_step(struct recording *recording, const struct step *step);
/* Gives the step after `previous`, the first for NULL, and NULL after the last. */
const struct step *next_step(const struct recording *recording, const struct step *previous);
void clear_recording(struct recording *recording);

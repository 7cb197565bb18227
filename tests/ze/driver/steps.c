#include "steps.h"

#include "cards.h"
#include "launches.h"
#include "memory.h"

#include <stdlib.h>

/* Intel's driver offloads a copy within the card only up to this size. */
#define MOST_OFFLOADED_ON_CARD (8 * KIB)

struct recorded_step {
    struct step step;
    struct recorded_step *next;
};

/* SYCL's second adapter asks for offload, so its copies share the copy engine with all others. */
static struct ring *ring_for(struct card *card, const struct step *step) {
    const struct copy *copy = &step->command.copy;
    bool stays = is_device_address(copy->from) && is_device_address(copy->to) &&
                 copy->bytes > MOST_OFFLOADED_ON_CARD;
    return &card->rings[step->offloads_copies && copy->from && !stays ? COPY_ORDINAL
                                                                      : step->ordinal];
}

/* A replay may come after its memory, events or kernel were given back. */
static void check_step(const struct card *card, const struct step *step) {
    const struct command *command = &step->command;
    check_copy(&command->copy);
    if (command->event_to_reset)
        object_from(command->event_to_reset, EVENT);
    if (step->signal)
        object_from(step->signal, EVENT);
    if (!command->launch)
        return;
    object_from(command->launch->kernel, KERNEL);
    REQUIRE(command->launch->card == card, "a kernel is launched on another card than its own");
    REQUIRE(step->ordinal == COMPUTE_ORDINAL, "a kernel is launched on the copy engine");
}

void submit_step(struct stream *stream, const struct step *step) {
    check_step(stream->card, step);
    struct ring *ring = ring_for(stream->card, step);
    if (stream->last.ring != ring && !has_passed(stream->last))
        submit(ring, (struct command){.awaited_ticket = stream->last});
    for (uint32_t i = 0; i < step->wait_count; i++) {
        struct event *event = object_from(step->waits[i], EVENT);
        submit(ring, event->counter_based ? (struct command){.awaited_ticket = event->ticket}
                                          : (struct command){.awaited_event = event});
    }
    struct command command = step->command;
    command.event_to_signal = step->signal && !step->signal->counter_based ? step->signal : NULL;
    stream->last = submit(ring, command);
    if (step->signal)
        step->signal->ticket = stream->last;
}

bool has_drained(const void *stream) {
    return has_passed(((const struct stream *)stream)->last);
}

struct step *record_step(struct recording *recording, const struct step *step) {
    struct recorded_step *kept = duplicate(&(struct recorded_step){.step = *step}, sizeof *kept);
    kept->step.waits = duplicate(step->waits, step->wait_count * sizeof(struct event *));
    kept->step.command.launch = duplicate(step->command.launch, sizeof(struct launch));
    *(recording->first ? &recording->last->next : &recording->first) = kept;
    recording->last = kept;
    return &kept->step;
}

const struct step *next_step(const struct recording *recording, const struct step *previous) {
    const struct recorded_step *kept = (const struct recorded_step *)previous;
    return (const struct step *)(kept ? kept->next : recording->first);
}

void clear_recording(struct recording *recording) {
    for (struct recorded_step *kept; (kept = recording->first); free(kept)) {
        recording->first = kept->next;
        free(kept->step.waits);
        free(kept->step.command.launch);
    }
}

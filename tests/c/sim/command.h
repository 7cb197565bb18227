/* The work that a ring or a graph holds, and how it is done. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct event {
    atomic_int references;
    atomic_bool done;
    /* An event that was recorded in a capture is never done, and stands for a node of the graph. */
    uint64_t capture;
    int node;
};

struct command {
    enum { NOTHING, COPY, SIGNAL_EVENT, WAIT_EVENT, WAIT_WORD, WRITE_WORD, CALL, STOP } kind;
    void *to;
    const void *from;
    size_t bytes;
    struct event *event;
    _Atomic uint32_t *word;
    uint32_t value;
    bool flips, is_upload;
    /* A launch or a replay. It is called even on a broken card. */
    void (*call)(void *argument, uint64_t seed);
    void *argument;
    bool owns_argument;
};

struct event *event_create(void);
/* These two take NULL too. */
struct event *event_retain(struct event *event);
void event_drop(struct event *event);

/* Does the work after a random delay, and gives up the command's event and argument. */
void command_execute(const struct command *command, uint64_t *random);

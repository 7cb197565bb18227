/* Sends and receives. This decides which message a receive takes, and then puts each run into the
 * pipeline of its channel. Only the polling thread may use it, and never after a failure. */
#pragma once

#include "sched/pipeline.h"
#include "sched/tags.h"

/* This rank's end of one channel. It is set up at its first message. */
struct channel_end {
    struct pipeline pipeline;
    int64_t messages;
    struct channel_end *next_active;
    bool is_active;
    struct step steps[2][MAX_MESSAGE_STEPS]; /* of the first stage, and of the out stage */
};

struct messages {
    const struct exec_context *context;
    struct watchdog *watchdog;
    int sends, receives;      /* in flight */
    int tagged;               /* of those */
    struct channel_end *ends; /* for each peer, direction and kind */
    struct channel_end *active;
    struct run_list unmatched; /* plain receives, from the first that names no sender on */
    struct overlaps overlaps;
    struct tags tags;
};

/* `messages` must be all zeros, and must be freed even if this fails. */
ferry_result messages_init(struct messages *messages, const struct exec_context *context,
                           struct watchdog *watchdog, int size);
void messages_free(struct messages *messages);

struct channel_end *messages_end(struct messages *messages, int peer, bool sends,
                                 enum channel_kind kind);

void messages_add(struct messages *messages, struct message *message);
/* Moves the runs that have finished to `done`. If it `cancels`, that includes the receives that no
 * message has reached. */
void messages_advance(struct messages *messages, bool cancels, struct run_list *done);

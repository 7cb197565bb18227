/* What a driver offers for the kernel path. The functions take a device's `kernel_context`, and
 * report failures as ferry_device_ops does. */
#pragma once

#include "base/settings.h"
#include "plan/kernel_protocol.h"

enum kernel_name { KERNEL_FOR_COLLECTIVES, KERNEL_FOR_MESSAGES, KERNEL_FOR_MEETINGS, KERNEL_NAMES };
#define KERNEL_ENTRIES                                                                             \
    { "ferry_collective", "ferry_messages", "ferry_meeting" }

struct kernel_launch {
    enum kernel_name name;
    int blocks;
    void *parameters; /* a struct kernel_collective or kernel_messages; read during the call */
    bool is_joined;   /* the capturing stream will wait for it next, so it needs no branch */
    bool is_one_part; /* of a stepped op, whose parameters say which */
};

/* A stepped op's launch has several parts, which a driver launches one after another. */
static inline uint32_t kernel_part_count(const struct kernel_launch *launch) {
    const struct kernel_collective *collective = launch->parameters;
    return launch->name == KERNEL_FOR_COLLECTIVES && !launch->is_one_part
               ? 2 * collective->last_step + 1
               : 1;
}

/* The parts share their parameters, so each must be launched before the next is asked for. */
static inline struct kernel_launch kernel_part(const struct kernel_launch *launch, uint32_t index) {
    if (kernel_part_count(launch) > 1)
        ((struct kernel_collective *)launch->parameters)->step = index / 2;
    return index % 2
               ? (struct kernel_launch){KERNEL_FOR_MEETINGS, 1, .parameters = launch->parameters}
               : *launch;
}

/* The memory of all of a communicator's kernel channels, where the driver must provide that. */
struct mailboxes {
    enum mailbox_way way;
    size_t bytes;
    char *in_arena; /* for MAILBOX_MEMMAP */
    int fd;         /* for MAILBOX_DMA_BUF */
    char *base;     /* for the host and for kernels */
};

/* A chain keeps a channel's captured launches from overlapping. They run in the order of their
 * capture within a graph, and graphs take their turns in the order in which they are launched. */
struct kernel_ops {
    const char *(*load)(void *context);
    /* Gives the address at which kernels see pinned host memory. */
    const char *(*address_of)(void *context, void *host, uint64_t *address);
    const char *(*launch)(void *context, void *stream, const struct kernel_launch *launch);

    const char *(*chain_create)(void *context, void **chain);
    void (*chain_destroy)(void *context, void *chain);
    /* Makes a queue wait for the chain's launches in all graphs that have been launched. */
    const char *(*chain_wait)(void *context, void *queue, void *chain);
    /* Does the same, and makes the chain's launches in later replays wait for the queue's work. */
    const char *(*chain_extend)(void *context, void *queue, void *chain);
    /* Gives whether all that chain_wait would wait for has ended. */
    const char *(*chain_query)(void *context, void *chain, bool *done);
    /* Gives the number of the stream's capture, or 0 if it has none, or one that is broken. */
    const char *(*capture_of)(void *context, void *stream, uint64_t *capture);
    /* Adds a launch to the graph that the stream is capturing, behind the stream's work so far and
     * at the end of each chain. The stream does not wait for it, until it is given one of the
     * events that this makes. */
    const char *(*capture)(void *context, void *stream, const struct kernel_launch *launch,
                           void *const *chains, int chain_count, void **events, int event_count);
    /* Takes the place of event_release for those. */
    void (*release_captured)(void *context, void *event);

    /* A driver whose kernels need a proof has the rest, and neither `address_of` nor chains. Its
     * launches all stay in the stream that they are given, so `capture` makes no events. */

    /* Returns whether kernels can run in the caller's stream. */
    bool (*takes_launches)(void *context, void *stream);
    /* The device's own functions for events work on such a queue too. */
    const char *(*queue_create)(void *context, void **queue);
    void (*queue_destroy)(void *context, void *queue);
    /* Takes an `fd` over. If that is -1, it makes the memory and lends its descriptor. */
    const char *(*mailboxes_open)(void *context, struct mailboxes *mailboxes);
    void (*mailboxes_close)(void *context, struct mailboxes *mailboxes);
    /* A state that is given back stays mapped, as a graph may still read its owner. */
    const char *(*state_take)(void *context, void **state);
    void (*state_give_back)(void *context, void *state);
    const char *(*check_health)(void *context);
    void (*close)(void *context);
};

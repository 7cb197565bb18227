/* What a driver offers for the kernel path. The functions take a driver device's context, and
 * report failures as ferry_device_ops does. */
#pragma once

#include "ferry.h"

enum kernel_name { KERNEL_FOR_COLLECTIVES, KERNEL_FOR_MESSAGES, KERNEL_NAMES };

struct kernel_launch {
    enum kernel_name name;
    int blocks;
    void *parameters; /* a struct kernel_collective or kernel_messages; read during the call */
    bool is_joined;   /* the capturing stream will wait for it next, so it needs no branch */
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
    /* Gives the number of the stream's capture, or 0 if it has none, or one that is broken. */
    const char *(*capture_of)(void *context, void *stream, uint64_t *capture);
    /* Adds a launch to the graph that the stream is capturing, behind the stream's work so far and
     * at the end of each chain. The stream does not wait for it, until it is given one of the
     * events that this makes. */
    const char *(*capture)(void *context, void *stream, const struct kernel_launch *launch,
                           void *const *chains, int chain_count, void **events, int event_count);
};

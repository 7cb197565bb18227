/* Each engine is a thread that runs one ring of commands, strictly in order. */
#pragma once

#include "copies.h"

struct event;
struct launch;

/* A position in a ring. One with a NULL ring counts as passed. */
struct ticket {
    const struct ring *ring;
    uint64_t number;
};

/* An engine runs each part of a command that is set, in this order. */
struct command {
    struct ticket awaited_ticket;
    struct event *awaited_event;
    const _Atomic uint32_t *awaited_word;
    uint32_t awaited_value;
    bool is_barrier;
    struct copy copy;
    struct launch *launch;
    void (*host_function)(void *);
    void *host_argument;
    struct event *event_to_reset, *event_to_signal;
    struct command *next;
};

struct ring {
    /* The first command stays in the list until it has finished. */
    struct command *first, *last;
    uint64_t submitted, finished;
    pthread_cond_t has_work;
    struct late_bytes late;
    struct ring *next;
};

/* Queues a copy of the command and of its launch. */
struct ticket submit(struct ring *ring, struct command command);
bool has_passed(struct ticket ticket);
/* The position of the command that the engine is running. */
struct ticket running_on(const struct ring *ring);
/* Looks only at copies. */
bool queued_work_touches(const void *address, size_t bytes);
/* NULL stands for any kernel. */
bool is_launch_queued(const struct object *kernel);
enum event_use { TO_BE_AWAITED = 1, TO_BE_RESET = 2, TO_BE_SIGNALLED = 4 };
unsigned queued_uses_of(const struct event *event);
void deliver_all_late_bytes(void);
/* Waits for the copies and kernels that are under way, with the lock dropped. */
void finish_running_work(void);

/* Wakes all waiting threads, so that they check their conditions again. */
void announce_change(void);
/* Waits with the lock dropped. Gives success, NOT_READY or DEVICE_LOST. */
ze_result_t wait_until(bool (*is_ready)(const void *), const void *subject, uint64_t nanoseconds);

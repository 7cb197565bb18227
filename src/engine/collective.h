/* A collective in flight: how it is issued (issue.c), and the stages that run it (stages.c). */
#pragma once

#include "device/device.h"
#include "engine/task.h"
#include "plan/plan.h"
#include "wait/wait.h"

#include <pthread.h>

struct collective {
    struct task task;
    int64_t follows;     /* the latest earlier call that must have finished before this starts */
    int64_t first_round; /* in stream order; the stages keep their own count */
    int64_t end_round;   /* once a stage has got through it */
    int stages_left;
    bool is_published, is_checked;
    uint64_t
        last_sequence; /* with several hosts: the ticket that must be sent before it finishes */
    struct plan plan;
    /* These and the plan's blocks have an entry for each rank, in memory that follows. */
    const char **send;
    char **recv;
    double *factors;
};

enum { WORDS_A_RANK = 5 };

struct collective_on_stack {
    struct collective call;
    uint64_t entries[WORDS_A_RANK * FERRY_MAX_RANKS];
};

static inline size_t collective_bytes(int size) {
    return sizeof(struct collective) + WORDS_A_RANK * (size_t)size * sizeof(uint64_t);
}

/* Sets what follows from the task's endpoint alone. */
void collective_init(struct collective *call);

/* The span of memory that a call reads or writes. */
struct span {
    uintptr_t begin, end;
};

static inline bool spans_overlap(struct span a, struct span b) {
    return MAX(a.begin, b.begin) < MIN(a.end, b.end);
}

/* How many calls may overlap in time. */
enum { CALL_WINDOW = 16 };

struct issuer {
    pthread_mutex_t lock; /* no pass needs it, so it may be held while a driver blocks */
    int64_t calls;
    uint32_t refusals;
    _Atomic int64_t rounds;
    const ferry_device *streaming_on; /* if the latest call was stream-ordered */
    struct {
        struct span reads, writes;
    } recent[CALL_WINDOW];
};

/* Gives the call its number and its ordering, and starts it. The caller has filled in the task's
 * device, stream and timeout, the plan's descriptor and blocks, and the addresses. */
ferry_result collective_issue(struct collective *call);

struct stage_state {
    struct collective *call; /* NULL when it has run them all */
    int64_t round;           /* at which its call starts */
    int64_t chunk;           /* -1 for the opening */
    bool has_steps;
    int next_step;
    struct wait wait;
    struct steps steps;
};

struct stages {
    struct task_list calls;
    _Atomic int64_t finished; /* calls */
    int64_t checked_by_all;   /* at least; saves reading every rank's counter in every call */
    struct wait last_wait;    /* for the device, and then the network, before a call finishes */
    uint32_t forwarded[COUNTER_COUNT]; /* to other hosts */
    struct stage_state at[STAGE_COUNT];
};

void stages_add(struct endpoint *endpoint, struct collective *call);
void stages_advance(struct endpoint *endpoint);
/* Lets what follows the call go on. */
void stages_note_finished(struct endpoint *endpoint, const struct collective *call);
/* Moves every call to `dropped`. */
void stages_drop(struct stages *stages, struct task_list *dropped);

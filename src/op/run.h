/* A run is one execution of an op: the state that the scheduler and an executor keep for it. */
#pragma once

#include "op/op.h"
#include "shm/channel.h"

#include <pthread.h>
#include <stdlib.h>
#include <sys/queue.h>

struct run {
    struct op op;
    atomic_int references; /* 0 for a run on the stack of the thread that waits for it */
    bool keeps_owner;      /* it has a reference to the scheduler's owner; see sched_keep_owner */

    /* The scheduler's part. */
    struct run *next; /* in the inbox, and then in one run_list at a time */
    TAILQ_ENTRY(run) in_flight;
    const struct channel *channel;
    struct op_record record;
    uint64_t record_index;
    uint64_t bytes_sent, bytes_received;
    int64_t follows;       /* the latest earlier op of its channel that must finish first */
    uint64_t net_sequence; /* what other hosts must have acknowledged before it finishes */
    uint32_t rts;          /* the number of a tagged message's ready-to-send */
    uint8_t stages_left;   /* as STAGE_BITs */
    bool is_held;          /* by an earlier receive into the same memory */
    bool is_published, is_checked, is_cancelled;

    /* The executor's part. Only a run on a device has the fields after `context`. */
    const struct executor *executor;
    struct exec_context *context;
    atomic_bool awaits_stream; /* the caller's earlier work in `op.stream` has not finished */
    struct device_run {
        struct device_context *context;
        ferry_device *via; /* makes the copies: the op's device, or its bounce route */
        char *read_back;   /* under FERRY_VERIFY */
        atomic_int proxy_jobs;
        pthread_t submitter;
        TAILQ_ENTRY(run) listed; /* among host-ordered collectives, or captured receives */
        bool is_listed;
        bool has_factor; /* from its scalar */
        /* These are for the kernel path. */
        uint64_t round, channel_address, capture;
        bool is_waited_for;    /* its thread makes no other call before it has joined this one */
        bool may_vote;         /* and no other thread votes on that device meanwhile */
        bool awaits_proof;     /* the thread will run the kernels' proof then, if all ranks do */
        bool is_handed_over;   /* its launch, or the copy of its scalar, to the proxy */
        bool precedes_replays; /* a graph uses its memory, so its call returns only when it ends */
        atomic_bool is_launched;
        /* The rest is for stream order. */
        struct run *next_to_enqueue;
        int64_t first_chunk, first_gate, turns_enqueued;
        bool is_unblocked; /* the ops that it follows have finished */
        void *start_event, *done_event;
        atomic_bool is_abandoned; /* its last signals were never queued */
    } device;
};

/* Sets the fields that the caller and the scheduler may leave alone. Clearing the whole struct
 * would add several percent to the time of a small op. */
static inline void run_init(struct run *run, bool is_on_heap, bool is_on_device) {
    atomic_init(&run->op.result, FERRY_PENDING);
    atomic_init(&run->op.is_joined, false);
    atomic_init(&run->op.waiters, 0);
    atomic_init(&run->references, is_on_heap);
    atomic_init(&run->awaits_stream, false);
    run->keeps_owner = false;
    run->op.source = NULL;
    run->op.scalar = NULL;
    run->record.is_stream_ordered = false;
    run->bytes_sent = run->bytes_received = run->net_sequence = 0;
    run->follows = 0;
    run->is_held = run->is_published = run->is_checked = run->is_cancelled = false;
    if (is_on_device)
        run->device = (struct device_run){0};
}

static inline bool run_is_on_stack(const struct run *run) {
    return !atomic_load_explicit(&run->references, memory_order_relaxed);
}

/* These two are for a run that is the start of a block from malloc. */
static inline void run_retain(struct run *run) {
    atomic_fetch_add(&run->references, 1);
}

static inline void run_release(struct run *run) {
    if (atomic_fetch_sub(&run->references, 1) == 1)
        free(run);
}

TAILQ_HEAD(runs_in_flight, run);

/* First in, first out. All zeros is an empty list. */
struct run_list {
    struct run *first, *last;
};

static inline void run_list_add(struct run_list *list, struct run *run) {
    run->next = NULL;
    *(list->first ? &list->last->next : &list->first) = run;
    list->last = run;
}

/* Returns NULL if the list is empty. */
static inline struct run *run_list_take(struct run_list *list) {
    struct run *run = list->first;
    if (run)
        list->first = run->next;
    return run;
}

/* The callers' side of the scheduler: it gives an op its number, its algorithm and its executor. */
#pragma once

#include "op/interval_set.h"
#include "sched/path.h"
#include "sched/sched.h"

/* How many collectives may overlap in time. */
enum { OVERLAP_WINDOW = 16 };

struct submitter {
    struct sched *sched;
    bool may_use_streams;
    bool shares_queues; /* another rank may have both this process and this card */
    _Atomic(const ferry_device *) message_kernels_on; /* once that can no longer change */

    pthread_mutex_t lock; /* no poll needs it, so it may be held while a driver blocks */
    int64_t collectives;
    uint32_t refusals;
    struct path_choice path;
    const ferry_device *streaming_on; /* if the latest collective was stream-ordered */
    int64_t streamed_chunks;          /* then, the number of the chunk after its last */
    void *latest_stream;              /* and its stream and thread */
    pthread_t latest_thread;
    struct run *first_to_enqueue, *last_to_enqueue;
    struct {
        struct span reads, writes;
    } recent[OVERLAP_WINDOW];
    struct interval_set captured; /* the memory that captured collectives touch */
    /* The eager collectives in flight that no replay would follow: their memory, and the latest. */
    struct interval_set unfollowed;
    int64_t latest_unfollowed;
};

/* Starts the run of an op that the caller has filled in. A failure fails the communicator, and the
 * op is then not started. A stream-ordered run must still be enqueued. */
ferry_result submit(struct submitter *submitter, struct run *run, bool allows_stream_order);

/* Returns whether the copy path can be stream-ordered on that device. */
bool submit_can_stream_on(const struct submitter *submitter, const ferry_device *device);

/* Refuses, with the reason and the way out, if ops on that device cannot be captured. */
ferry_result submit_check_capture(struct submitter *submitter, const ferry_device *device,
                                  void *stream);
/* Gives whether a message under FERRY_STREAM_MESSAGE takes a kernel. */
ferry_result submit_choose_for_message(struct submitter *submitter, const ferry_device *device,
                                       bool *by_kernel);
/* Prepares such a kernel ahead of its launch. A failure fails the communicator. */
void submit_attach_message(struct submitter *submitter, struct run *run);
/* Captures a collective, or captures or launches messages as message_kernels.h says. A failure
 * fails the communicator. The eager collectives up to `first->follows` must end before a replay. */
ferry_result submit_unscheduled(struct submitter *submitter, struct run *first);
/* Comes when an unscheduled run has been joined, and before it is freed. */
void submit_forget_unscheduled(struct submitter *submitter, struct run *run);

/* Returns the sequence number of the latest collective. */
int64_t submit_count(struct submitter *submitter);

/* Counts a collective that this rank will not make. */
void submit_refusal(struct submitter *submitter, const char *reason);

/* The place of a chunk in the order in which all ranks enqueue their chunks. */
struct turn {
    int64_t sequence, turn;
};

/* Returns the turn that is to be enqueued next. Its sequence is INT64_MAX if there is none. */
struct turn submit_next_turn(struct submitter *submitter);
/* Enqueues that turn. It may block until a poll has opened earlier gates. */
void submit_enqueue_turn(struct submitter *submitter);

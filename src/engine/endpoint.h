/* One rank's end of a communicator: its arena, and the calls in flight on it.
 *
 * Calls enter through an inbox. They advance in passes, which one thread at a time makes: a thread
 * that waits for one of them, and otherwise the engine's own. A pass never blocks and never calls
 * a device's driver, so nothing that a driver does can hold up another rank's sums. */
#pragma once

#include "base/settings.h"
#include "engine/collective.h"
#include "engine/transfer.h"
#include "wait/wait.h"

#include <pthread.h>

struct endpoint {
    struct arena arena;
    struct rank_map rank_map;
    struct status_entry *status_entry;
    struct net *net;     /* NULL on one host */
    struct trace *trace; /* NULL unless tracing */
    struct agreed_config local_config;
    struct limits limits;
    size_t most_block_bytes;
    ferry_config config;
    int64_t timeout;
    enum isa isa;
    int core_share;
    int threads;
    bool may_use_streams;
    atomic_int references;
    unsigned generation; /* of the process that made it */

    struct issuer issuer;
    pthread_mutex_t attachments_lock;
    struct attachment *attachments;

    _Atomic(struct task *) inbox; /* newest first */
    atomic_int outstanding;
    atomic_int waiters;
    atomic_int long_waiters; /* also while they check the device, and make no passes */
    atomic_int proxy_jobs;
    atomic_bool closing; /* in destroy, or at exit */
    atomic_bool destroyed;
    atomic_bool aborted_here;
    atomic_bool failure_is_told;  /* to the other communicators */
    atomic_bool device_is_broken; /* so its queued work may never finish */

    atomic_bool in_pass; /* guards the rest of this group */
    struct watch watch;
    struct stages stages;
    struct transfers transfers;
    struct task_list failing; /* until the device has stopped touching their buffers */
    int64_t failed_at;
    bool failure_reported;
    int64_t next_note;

    /* Links in the engine's list and the process's, under their locks. */
    bool enlisted;
    struct endpoint *next_enlisted;
    struct endpoint *next_open;
};

/* Counts the forks that led to this process. */
extern unsigned process_generation;

/* By a forked child, which cannot use it. */
static inline bool endpoint_is_inherited(const struct endpoint *endpoint) {
    return endpoint->generation != process_generation;
}

/* All that can fail, so that a rank has nothing left to fail at once it has met the others. */
ferry_result endpoint_create(const ferry_config *config, const struct rank_map *rank_map, int rank,
                             struct endpoint **endpoint);
/* Once `arena` is open. */
void endpoint_open(struct endpoint *endpoint);
/* Finishes what can be finished, and cancels the other receives. */
void endpoint_drain(struct endpoint *endpoint);
/* Tells the other ranks that this one is exiting, or has left. Gives whether nothing had failed
 * by then. */
bool endpoint_depart(struct endpoint *endpoint, enum rank_state state);
/* Drains, departs and drops the creator's reference. Gives the failure, if any. */
ferry_result endpoint_close(struct endpoint *endpoint);
/* Fails the communicator with the thread's latest message. */
void endpoint_abort(struct endpoint *endpoint);

struct endpoint *endpoint_retain(struct endpoint *endpoint);
void endpoint_release(struct endpoint *endpoint);

/* A communicator. It exists from the start of its creation, so that a creation in the background
 * can be waited for and aborted. It owns the parts below, and gives each only what that part needs.
 */
#pragma once

#include "bootstrap/bootstrap.h"
#include "progress/progress.h"
#include "sched/submit.h"

enum comm_state { COMM_CREATING, COMM_ABORTING, COMM_CREATED };

/* What the ranks agree on at creation, so that any of them can later meet without the others. */
struct shrink_plan {
    struct bootstrap_address address; /* the root adds its rank to the name */
    union ip *tcp_addresses;          /* by rank; NULL on one host */
    atomic_bool is_in_use;
};

struct ferry_comm {
    /* The creator, ops and the progress thread hold one, so requests outlive a destroy. */
    struct refcount references;
    _Atomic uint32_t state;
    unsigned generation; /* of the process that made it */
    /* Calls that began before it was ready, groups that are starting its ops, and its children's
     * creations. Destroy waits for them. */
    atomic_int users;
    atomic_bool is_being_destroyed;
    ferry_comm *next_open;              /* in the process's list */
    _Atomic(ferry_comm *) next_watched; /* by kernel_teardown.c */

    bool has_thread; /* for its creation */
    pthread_t thread;
    /* While a group waits for its creation: the group's next one, and the caller's variable. */
    ferry_comm *next_in_group, **destination;

    /* Other threads may read the rest in state COMM_CREATED. */
    struct saved_error creation_error;
    uint64_t id; /* the same on all ranks */
    struct shrink_plan shrink;
    ferry_config config;
    int64_t timeout;
    struct agreed_config local_config;
    uint64_t card; /* of the config's device, or 0 */
    bool encrypts;
    struct rank_map rank_map;
    struct status_entry *status_entry;
    struct arena arena;
    struct net *net; /* NULL on one host */
    struct sched sched;
    struct submitter submitter;
    struct progress progress;
    int core_share;
};

/* Counts the forks that have led to this process. */
extern unsigned process_generation;

/* A forked child cannot use its parent's communicators. */
static inline bool comm_is_inherited(const ferry_comm *comm) {
    return comm->generation != process_generation;
}

/* Returns whether creation has ended, and has succeeded. */
static inline bool comm_is_ready(const ferry_comm *comm) {
    return atomic_load_explicit(&comm->state, memory_order_acquire) == COMM_CREATED &&
           comm->creation_error.result == FERRY_OK;
}

static inline ferry_comm *comm_hold(ferry_comm *comm) {
    atomic_fetch_add(&comm->users, 1);
    return comm;
}

static inline void comm_drop(ferry_comm **held) {
    if (*held)
        atomic_fetch_sub(&(*held)->users, 1);
    *held = NULL;
}

/* Keeps a communicator that is not ready, and may be NULL, until the end of the scope. A call that
 * waits for the creation needs this, as another thread may abort and destroy it meanwhile. */
// NOLINTBEGIN(bugprone-macro-parentheses): it is a declaration
#define HOLD_IF_PENDING(comm)                                                                      \
    __attribute__((cleanup(comm_drop), unused)) ferry_comm *held =                                 \
        (comm) && !comm_is_ready(comm) ? comm_hold(comm) : NULL
// NOLINTEND(bugprone-macro-parentheses)

ferry_result comm_allocate(ferry_comm **comm);
/* Publishes the end of creation, once `creation_error` is filled in. */
void comm_end_creation(ferry_comm *comm);

/* Waits for creation to end. Returns the communicator's first failure, or FERRY_PENDING at the
 * deadline. */
ferry_result comm_wait(ferry_comm *comm, int64_t deadline);
/* Waits for creation to end, and returns its failure alone. */
ferry_result comm_wait_until_ready(ferry_comm *comm);

/* Returns the op's result, and makes a failure's message the thread's. */
ferry_result comm_op_result(ferry_comm *comm, const struct run *run);

void comm_abort(ferry_comm *comm);
/* Sets the message of an abort by that global rank, and returns FERRY_ABORTED. */
ferry_result comm_fail_aborted(int rank);
/* Returns the communicator's first failure. */
ferry_result comm_destroy(ferry_comm *comm);

/* A communicator's handle. It exists from the start of creation, so that a creation that runs in
 * the background can be waited for and aborted. */
#pragma once

#include "bootstrap/bootstrap.h"
#include "engine/endpoint.h"

enum comm_state { COMM_CREATING, COMM_ABORTING, COMM_CREATED };

/* What the ranks agree on at creation, so that any of them can later meet without the others. */
struct shrink_plan {
    struct bootstrap_address address; /* the root adds its rank to the name */
    union ip *tcp_addresses;          /* by rank; NULL on one host */
    int port_reservation;             /* of this rank's address, or -1 */
    atomic_bool is_in_use;
};

struct ferry_comm {
    _Atomic uint32_t state;
    unsigned generation; /* of the process that made it */
    /* These three may be read in state COMM_CREATED. If creation has failed, `endpoint` is NULL. */
    struct endpoint *endpoint;
    struct saved_error creation_error;
    struct shrink_plan shrink;

    bool has_thread; /* for its creation */
    pthread_t thread;
    /* Calls that began before it was ready, and its children's creations. Destroy waits for them.
     */
    atomic_int users;

    /* While a group waits for its creation: the group's next one, and the caller's variable. */
    ferry_comm *next_in_group, **destination;
};

static inline struct endpoint *endpoint_of(const ferry_comm *comm) {
    return comm->endpoint;
}

static inline bool comm_is_inherited(const ferry_comm *comm) {
    return comm->generation != process_generation;
}

/* Whether creation has ended, and has succeeded. */
static inline bool comm_is_ready(const ferry_comm *comm) {
    return atomic_load_explicit(&comm->state, memory_order_acquire) == COMM_CREATED &&
           comm->endpoint;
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

/* Keeps a handle that is not ready, and may be NULL, until the end of the scope. A call that waits
 * for the creation needs this, as another thread may abort and destroy the handle meanwhile. */
// NOLINTBEGIN(bugprone-macro-parentheses): it is a declaration
#define HOLD_IF_PENDING(comm)                                                                      \
    __attribute__((cleanup(comm_drop), unused)) ferry_comm *held =                                 \
        (comm) && !comm_is_ready(comm) ? comm_hold(comm) : NULL
// NOLINTEND(bugprone-macro-parentheses)

ferry_result comm_allocate(ferry_comm **comm);
/* Publishes the end of creation, with `endpoint` and `creation_error` filled in. */
void comm_end_creation(ferry_comm *comm);

/* Waits for creation to end. Gives the communicator's first failure, or FERRY_PENDING at the
 * deadline. */
ferry_result comm_wait(ferry_comm *comm, int64_t deadline);
/* Waits for creation to end, and gives its failure alone. */
ferry_result comm_wait_until_ready(ferry_comm *comm);

void comm_abort(ferry_comm *comm);
/* Sets the message of an abort by that global rank, and gives FERRY_ABORTED. */
ferry_result comm_fail_aborted(int rank);
/* Gives the communicator's first failure. */
ferry_result comm_destroy(ferry_comm *comm);

#include "comm/comm.h"

#include "base/thread.h"
#include "comm/leave.h"
#include "comm/parts.h"
#include "comm/process.h"

#include <stdlib.h>

/* A creation that fails frees the parts itself, so that the other ranks see this one leave. */
static void free_comm(struct refcount *references) {
    ferry_comm *comm = (ferry_comm *)references;
    if (comm->creation_error.result == FERRY_OK)
        comm_free_parts(comm);
    free(comm);
}

ferry_result comm_allocate(ferry_comm **comm) {
    TRY(process_prepare()); /* from here on, a fork changes the generation */
    *comm = calloc(1, sizeof **comm);
    if (!*comm)
        return fail_system("cannot allocate a communicator");
    (*comm)->references = (struct refcount){1, free_comm};
    (*comm)->generation = process_generation;
    return FERRY_OK;
}

ferry_result comm_fail_aborted(int rank) {
    return fail(FERRY_ABORTED, "rank %d aborted the communicator", rank);
}

static void abort_created(ferry_comm *comm) {
    if (comm->creation_error.result != FERRY_OK)
        return;
    comm_fail_aborted(arena_global_rank(&comm->arena));
    comm_abort_open(comm);
}

/* The thread that an abort wakes may destroy the handle at once. So an abort during creation only
 * changes the state, and leaves the rest to the creating thread. */
void comm_abort(ferry_comm *comm) {
    uint32_t state = COMM_CREATING;
    if (!atomic_compare_exchange_strong(&comm->state, &state, COMM_ABORTING) &&
        state == COMM_CREATED)
        abort_created(comm);
}

void comm_end_creation(ferry_comm *comm) {
    uint32_t state = COMM_CREATING;
    if (!atomic_compare_exchange_strong(&comm->state, &state, COMM_CREATED)) {
        abort_created(comm);
        atomic_store(&comm->state, COMM_CREATED);
    }
    futex_wake(&comm->state, FUTEX_EVERYONE);
}

static ferry_result creation_failure(ferry_comm *comm) {
    return error_restore(&comm->creation_error);
}

static ferry_result first_failure(ferry_comm *comm) {
    TRY(creation_failure(comm));
    return arena_failure(&comm->arena);
}

static ferry_result wait_and_read(ferry_comm *comm, int64_t deadline,
                                  ferry_result (*read)(ferry_comm *comm)) {
    HOLD_IF_PENDING(comm);
    uint32_t state;
    while ((state = atomic_load(&comm->state)) != COMM_CREATED && clock_now() < deadline)
        futex_sleep(&comm->state, state, FUTEX_EVERYONE, deadline);
    return state == COMM_CREATED ? read(comm) : FERRY_PENDING;
}

ferry_result comm_wait(ferry_comm *comm, int64_t deadline) {
    return wait_and_read(comm, deadline, first_failure);
}

ferry_result comm_wait_until_ready(ferry_comm *comm) {
    return wait_and_read(comm, ETERNITY, creation_failure);
}

/* The wait for a callback is bounded, as the callback may need a lock that this thread holds. Only
 * a run on this thread's stack cannot be left to the callback's thread. */
ferry_result comm_op_result(ferry_comm *comm, const struct run *run) {
    const struct op *op = &run->op;
    ferry_result result = op_result(op, run_is_on_stack(run) ? ETERNITY : SECOND);
    if (result == FERRY_OK || result == FERRY_PENDING)
        return result;
    TRY(arena_failure(&comm->arena));
    bool is_receive = op->plan.descriptor.kind == KIND_RECV;
    return fail(result, "the communicator was destroyed before %s",
                is_receive ? "a message reached this recv" : "this call's group ended");
}

ferry_result comm_destroy(ferry_comm *comm) {
    if (comm_is_inherited(comm))
        return FERRY_OK;
    if (comm->has_thread)
        pthread_join(comm->thread, NULL);
    atomic_store(&comm->is_being_destroyed, true);
    for (int64_t waited = 0; atomic_load(&comm->users);)
        waited += nap_and_count(waited);
    ferry_result result = comm_is_ready(comm) ? comm_close_parts(comm) : creation_failure(comm);
    free(comm->shrink.tcp_addresses);
    refcount_release(&comm->references);
    return result;
}

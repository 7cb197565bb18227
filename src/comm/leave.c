#include "comm/leave.h"

#include "base/thread.h"
#include "base/trace_file.h"
#include "device/device.h"
#include "exec/capture.h"
#include "net/net.h"

void comm_abort_open(ferry_comm *comm) {
    /* The thread that this wakes may destroy the communicator at once. */
    refcount_retain(&comm->references);
    atomic_store(&comm->sched.was_aborted_here, true);
    arena_fail(&comm->arena, FERRY_ABORTED);
    refcount_release(&comm->references);
}

/* Returns FERRY_PENDING at the deadline. A card that reports an error runs nothing more. */
static ferry_result await_replays(ferry_comm *comm, int64_t deadline) {
    struct sched *sched = &comm->sched;
    for (int64_t waited = 0; sched_is_watched(sched); waited += nap_and_count(waited)) {
        ferry_result result = capture_query(&sched->exec, MAX(deadline - clock_now(), SECOND));
        if (result == FERRY_OK && sched->exec.kernels.proved && !arena_has_failed(&comm->arena) &&
            kernel_watch_is_replaying(&sched->kernel_watch))
            result = FERRY_PENDING;
        if (result != FERRY_PENDING || clock_now() >= deadline)
            return result;
    }
    return FERRY_OK;
}

/* Each wait in a replay has its own deadline, so this one is only for a device that hangs. */
void comm_drain_replays(ferry_comm *comm) {
    if (!sched_is_watched(&comm->sched))
        return;
    if (await_replays(comm, clock_now() + MIN(comm->timeout, ETERNITY / 2) + DEVICE_GRACE) ==
        FERRY_PENDING)
        arena_fail_here(
            &comm->arena,
            fail(FERRY_TIMEOUT, "the device did not finish the kernels that were in flight"));
    sched_read_logs(&comm->sched);
}

ferry_result comm_flush(ferry_comm *comm, int64_t deadline) {
    struct sched *sched = &comm->sched;
    atomic_fetch_add(&sched->flushes, 1);
    if (deadline)
        progress_wait(&comm->progress, NULL, deadline);
    atomic_fetch_sub(&sched->flushes, 1);
    ferry_result result = sched_is_busy(sched) ? FERRY_PENDING : await_replays(comm, deadline);
    if (result == FERRY_OK || result == FERRY_PENDING)
        return result == FERRY_OK ? arena_failure(&comm->arena) : result;
    return arena_fail_here(&comm->arena, result);
}

void comm_drain(ferry_comm *comm) {
    atomic_store(&comm->sched.is_draining, true);
    progress_wait(&comm->progress, NULL, ETERNITY);
    atomic_store(&comm->sched.is_draining, false);
    if (comm->sched.recorder.trace)
        trace_file_flush();
}

/* A peer that has long been silent gets only a moment, or each of many communicators would wait for
 * it in turn. */
static bool is_worth_waiting_for(const struct arena *arena, struct ranks peers, int64_t waited) {
    FOR_EACH_RANK (peer, peers)
        if (waited < 10 * MILLISECOND ||
            atomic_load(&arena->blocks[peer].heard_at) > clock_now() - PATIENCE_IN_DESTROY)
            return waited < PATIENCE_IN_DESTROY;
    return false;
}

static int64_t await_delivery(ferry_comm *comm, int64_t waited) {
    while (is_worth_waiting_for(&comm->arena, net_uninformed(comm->net), waited))
        waited += nap_and_count(waited);
    return waited;
}

/* Why the rank leaves must arrive before its departure, which takes another connection. Its ops
 * have all been acknowledged, so it does not wait long. Returns whether all peers have heard. */
static bool tell_other_hosts(ferry_comm *comm, enum rank_state state) {
    struct arena *arena = &comm->arena;
    int64_t waited = await_delivery(comm, 0);
    net_announce(comm->net, state);
    while (!arena_has_failed(arena) &&
           is_worth_waiting_for(arena, net_unannounced(comm->net), waited))
        waited += nap_and_count(waited);
    await_delivery(comm, waited);
    return !any_rank(net_unannounced(comm->net));
}

bool comm_depart(ferry_comm *comm, enum rank_state state) {
    bool is_orderly = !arena_has_failed(&comm->arena);
    if (comm->net)
        is_orderly &= tell_other_hosts(comm, state);
    arena_set_state(&comm->arena, state);
    return is_orderly;
}

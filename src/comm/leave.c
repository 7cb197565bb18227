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

/* Each wait in a replay has its own deadline, so this one is only for a device that hangs. Without
 * chains, draining shows only that the replays have begun. */
void comm_drain_replays(ferry_comm *comm) {
    struct sched *sched = &comm->sched;
    if (!sched_is_watched(sched))
        return;
    if (capture_drain(&sched->exec, comm->timeout + DEVICE_GRACE) == FERRY_TIMEOUT)
        arena_fail_here(&comm->arena, FERRY_TIMEOUT);
    for (int64_t waited = 0; sched->exec.kernels.proved && !arena_has_failed(&comm->arena) &&
                             kernel_watch_is_replaying(&sched->kernel_watch) &&
                             waited < comm->timeout + DEVICE_GRACE;)
        waited += nap_and_count(waited);
    sched_read_logs(sched);
}

void comm_drain(ferry_comm *comm) {
    atomic_store(&comm->sched.is_draining, true);
    progress_wait(&comm->progress, NULL, ETERNITY);
    atomic_store(&comm->sched.is_draining, false);
    if (comm->sched.recorder.trace)
        trace_file_flush();
}

/* The rank's ops have all been acknowledged, so it does not wait long for a peer that is stopped or
 * cut off. Returns whether all have heard. */
static bool tell_other_hosts(ferry_comm *comm, enum rank_state state) {
    net_announce(comm->net, state);
    for (int64_t waited = 0; !net_has_announced(comm->net) && !arena_has_failed(&comm->arena) &&
                             waited < PATIENCE_IN_DESTROY;)
        waited += nap_and_count(waited);
    net_forward_failure(comm->net);
    return net_has_announced(comm->net);
}

bool comm_depart(ferry_comm *comm, enum rank_state state) {
    bool is_orderly = !arena_has_failed(&comm->arena);
    if (comm->net)
        is_orderly &= tell_other_hosts(comm, state);
    arena_set_state(&comm->arena, state);
    return is_orderly;
}

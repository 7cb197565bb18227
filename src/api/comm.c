/* The public calls on a communicator that has been created, or is being created. */
#include "api/call.h"
#include "api/request.h"
#include "comm/kernel_teardown.h"
#include "comm/leave.h"
#include "device/device.h"

/* Returns NULL if there is no communicator, or if it could not be created. */
static const struct arena *arena_of(ferry_comm *comm) {
    if (!comm)
        return NULL;
    /* A forked child has no thread that could end a creation. */
    bool is_ready =
        comm_is_inherited(comm) ? comm_is_ready(comm) : wait_until_ready(comm) == FERRY_OK;
    return is_ready ? &comm->arena : NULL;
}

int ferry_comm_rank(const ferry_comm *comm) {
    HOLD_IF_PENDING((ferry_comm *)comm);
    const struct arena *arena = arena_of((ferry_comm *)comm);
    return arena ? arena->rank : -1;
}

int ferry_comm_size(const ferry_comm *comm) {
    HOLD_IF_PENDING((ferry_comm *)comm);
    const struct arena *arena = arena_of((ferry_comm *)comm);
    return arena ? arena->size : -1;
}

bool ferry_comm_has_stream_order(const ferry_comm *comm, const ferry_device *device) {
    HOLD_IF_PENDING((ferry_comm *)comm);
    return arena_of((ferry_comm *)comm) && device && submit_can_stream_on(&comm->submitter, device);
}

ferry_result ferry_comm_error(ferry_comm *comm) {
    TRY(check_comm("comm_error", comm));
    return comm_wait(comm, 0);
}

ferry_result ferry_comm_wait(ferry_comm *comm, int64_t timeout_ms) {
    TRY(check_comm("comm_wait", comm));
    launch_collected();
    return comm_wait(comm, deadline_after(timeout_ms));
}

ferry_result ferry_comm_flush(ferry_comm *comm, int64_t timeout_ms) {
    TRY(check_comm("comm_flush", comm));
    comm_hold(comm);
    launch_collected();
    int64_t deadline = deadline_after(timeout_ms);
    ferry_result result = comm_wait(comm, deadline);
    if (result != FERRY_PENDING && comm_is_ready(comm))
        result = comm_flush(comm, deadline);
    comm_drop(&comm);
    return result;
}

ferry_result ferry_comm_refuse(ferry_comm *comm, const char *reason) {
    TRY(check_comm("comm_refuse", comm));
    HOLD_IF_PENDING(comm);
    count_refusal(comm, reason ? reason : "no reason was given");
    return FERRY_OK;
}

ferry_result ferry_comm_abort(ferry_comm *comm) {
    TRY(check_comm("comm_abort", comm));
    comm_abort(comm);
    return FERRY_OK;
}

ferry_result ferry_comm_destroy(ferry_comm *comm) {
    launch_collected();
    return comm ? comm_destroy(comm) : FERRY_OK;
}

void ferry_prepare_exit(void) {
    teardown_end_kernels(true);
}

/* What can be asked of, and done to, a communicator that exists. */
#include "api/call.h"

#include "engine/refusal.h"

int ferry_comm_rank(const ferry_comm *comm) {
    return comm ? endpoint_of(comm)->arena.rank : -1;
}

int ferry_comm_size(const ferry_comm *comm) {
    return comm ? endpoint_of(comm)->arena.size : -1;
}

ferry_result ferry_comm_error(ferry_comm *comm) {
    TRY(check_comm("comm_error", comm));
    return arena_failure(&endpoint_of(comm)->arena);
}

ferry_result ferry_comm_refuse(ferry_comm *comm, const char *reason) {
    TRY(check_comm("comm_refuse", comm));
    refusal_note(endpoint_of(comm), reason ? reason : "no reason was given");
    return FERRY_OK;
}

ferry_result count_if_refused(ferry_comm *comm, ferry_result result) {
    bool is_refusal = result == FERRY_INVALID_ARGUMENT || result == FERRY_UNSUPPORTED;
    if (is_refusal && comm && !endpoint_is_inherited(endpoint_of(comm)))
        refusal_note(endpoint_of(comm), ferry_last_error());
    return result;
}

ferry_result ferry_comm_abort(ferry_comm *comm) {
    TRY(check_comm("comm_abort", comm));
    set_error_message("rank %d aborted the communicator",
                      arena_job_rank(&endpoint_of(comm)->arena));
    endpoint_abort(endpoint_of(comm));
    return FERRY_OK;
}

ferry_result ferry_comm_destroy(ferry_comm *comm) {
    return comm ? endpoint_close(endpoint_of(comm)) : FERRY_OK;
}

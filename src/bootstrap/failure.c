#include "bootstrap/failure.h"

#include <errno.h>

static ferry_result check_peers(struct bootstrap_monitor monitor, struct ranks ranks,
                                struct ranks *gone) {
    return monitor.check_peers ? monitor.check_peers(monitor.context, ranks, gone) : FERRY_OK;
}

ferry_result bootstrap_check_peers(const struct bootstrap *bootstrap, struct ranks ranks) {
    return check_peers(bootstrap->monitor, ranks, &(struct ranks){0});
}

ferry_result bootstrap_poll(const struct bootstrap *bootstrap, struct ranks missing,
                            struct ranks *gone) {
    TRY(check_peers(bootstrap->monitor, missing, gone));
    ferry_result result = bootstrap->monitor.check_wait(bootstrap->monitor.context, missing);
    if (result != FERRY_OK)
        *gone = missing;
    return result;
}

ferry_result bootstrap_blame_self(const struct bootstrap *bootstrap, ferry_result result) {
    if (result == FERRY_OK)
        return FERRY_OK;
    return fail(result, "rank %d cannot start: %s",
                global_rank(bootstrap->rank_map, bootstrap->rank), ferry_last_error());
}

ferry_result bootstrap_fail_timed_out(const struct bootstrap *bootstrap, struct ranks missing) {
    const char *advice = bootstrap->rendezvous->absence_advice;
    struct text ranks = {0};
    text_add_ranks(&ranks, bootstrap->rank_map, missing);
    return fail(FERRY_TIMEOUT, "timed out after %g s in start-up waiting for %s%s",
                (double)bootstrap->timeout / SECOND, ranks.string,
                advice && !bootstrap->exchanges ? advice : "");
}

ferry_result bootstrap_fail_disconnected(const struct bootstrap *bootstrap, int rank) {
    if (errno == EBADMSG)
        return fail(FERRY_CORRUPTED, "what rank %d sent over the network is unreadable",
                    global_rank(bootstrap->rank_map, rank));
    bool is_cut_off = errno == ETIMEDOUT || errno == EHOSTUNREACH || errno == ENETUNREACH;
    return fail(FERRY_PEER_LOST, "rank %d %s during start-up",
                global_rank(bootstrap->rank_map, rank), is_cut_off ? "was cut off" : "ended");
}

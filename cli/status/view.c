#include "status/view.h"

/* A running job has short waits all the time, so only a wait of this many seconds is blamed. */
#define LONG_WAIT 1.0

const char *rank_state_name(const struct comm_view *view, int rank) {
    const struct rank_status *status = view->ranks[rank];
    if (!status)
        return has_rank(&view->elsewhere, rank) ? "remote" : "absent";
    return status->is_stopped                                 ? "stopped"
           : status->has_failed                               ? "failed"
           : any_rank(status->awaited)                        ? "waiting"
           : status->has_ops_in_flight || status->is_starting ? "busy"
                                                              : "idle";
}

static void find_fault(struct comm_view *view) {
    struct ranks awaited[FERRY_MAX_RANKS] = {0}, long_awaited = {0};
    for (int rank = 0; rank < view->rank_map->size; rank++) {
        if (!view->ranks[rank])
            continue;
        awaited[rank] = view->ranks[rank]->awaited;
        if (view->ranks[rank]->waited >= LONG_WAIT)
            long_awaited = ranks_or(long_awaited, awaited[rank]);
    }
    view->at_fault = inspect_ranks_at_fault(awaited, long_awaited);
    for (int rank = 0; rank < view->rank_map->size && !view->culprit; rank++) {
        const struct rank_status *status = view->ranks[rank];
        if (status && status->has_followed_wait && status->waited >= LONG_WAIT) {
            view->at_fault = status->at_fault;
            view->culprit = status->culprit;
        }
    }
    view->is_deadlocked = any_rank(long_awaited) && !any_rank(view->at_fault);
}

void view_comm(struct comm_view *view, const struct member **next, const struct member *end) {
    const struct rank_status *first = &(*next)->status;
    *view = (struct comm_view){&first->rank_map, first->is_starting, .elsewhere = first->elsewhere,
                               .capabilities = first->capabilities};
    for (; *next < end && share_a_comm(first, &(*next)->status); ++*next) {
        const struct rank_status *status = &(*next)->status;
        view->ranks[status->rank] = status;
        view->capabilities &= status->capabilities;
        if (status->has_failed)
            view->failure = status->failure;
    }
    find_fault(view);
}

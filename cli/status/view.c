#include "status/view.h"

#include "base/numbers.h"
#include "diag/blame.h"

/* A job that is running has short waits all the time, and nobody is to blame for them. */
#define LONG_WAIT 1.0

static const struct op_record *oldest_unfinished(const struct flight_record *flight_record) {
    for (uint64_t age = RECORDED_OPS; age > 0; age--) {
        const struct op_record *call =
            &flight_record->calls[(flight_record->totals.begun - age) % RECORDED_OPS];
        if (call->outcome == OUTCOME_UNFINISHED)
            return call;
    }
    return NULL;
}

static struct rank_view view_rank(const struct member *member) {
    const struct flight_record *flight_record = &member->flight_record;
    struct rank_view view = {member, .current = oldest_unfinished(flight_record)};
    if (flight_record->last_finished.outcome != OUTCOME_NO_CALL) {
        view.last_finished = &flight_record->last_finished;
        view.since_last_finished =
            ((double)clock_now() - (double)flight_record->totals.ended_at) / SECOND;
    }
    if (!member->is_stopped && member->state != STATUS_FAILED)
        view.awaited = flight_record_awaited(flight_record, member->rank_map.size);
    if (any_rank(view.awaited)) {
        view.current = &flight_record->stall.call;
        view.waited = (double)flight_record->stall.waited / SECOND;
    }
    bool is_busy = flight_record->totals.begun != flight_record->totals.ended ||
                   member->state == STATUS_STARTING;
    view.state = member->is_stopped               ? "stopped"
                 : member->state == STATUS_FAILED ? "failed"
                 : any_rank(view.awaited)         ? "waiting"
                 : is_busy                        ? "busy"
                                                  : "idle";
    return view;
}

static void find_fault(struct group_view *view) {
    struct ranks awaited[FERRY_MAX_RANKS] = {0}, long_awaited = {0};
    for (int rank = 0; rank < view->rank_map->size; rank++) {
        awaited[rank] = view->ranks[rank].awaited;
        if (view->ranks[rank].waited >= LONG_WAIT)
            long_awaited = ranks_or(long_awaited, awaited[rank]);
    }
    view->at_fault = ranks_at_fault(awaited, long_awaited);
    view->is_deadlocked = any_rank(long_awaited) && !any_rank(view->at_fault);
}

void view_group(struct group_view *view, const struct member **next, const struct member *end) {
    const struct member *first = *next;
    *view = (struct group_view){&first->rank_map, first->state == STATUS_STARTING,
                                .elsewhere = first->elsewhere};
    for (int rank = 0; rank < first->rank_map.size; rank++)
        view->ranks[rank].state = has_rank(&view->elsewhere, rank) ? "remote" : "absent";
    for (; *next < end && share_a_group(first, *next); ++*next) {
        view->ranks[(*next)->rank] = view_rank(*next);
        if ((*next)->state == STATUS_FAILED)
            view->failure = (*next)->failure;
    }
    find_fault(view);
}

#include "status/view.h"

#include "arena/blame.h"
#include "base/numbers.h"

/* A job that is running has short waits all the time, and nobody is to blame for them. */
#define LONG_WAIT 1.0

static const struct call_record *oldest_unfinished(const struct journal *journal) {
    for (uint64_t age = JOURNAL_CALLS; age > 0; age--) {
        const struct call_record *call =
            &journal->calls[(journal->totals.begun - age) % JOURNAL_CALLS];
        if (call->outcome == OUTCOME_UNFINISHED)
            return call;
    }
    return NULL;
}

static struct rank_view view_rank(const struct member *member) {
    const struct journal *journal = &member->journal;
    struct rank_view view = {member, .current = oldest_unfinished(journal)};
    if (journal->last_finished.outcome != OUTCOME_NO_CALL) {
        view.last_finished = &journal->last_finished;
        view.since_last_finished =
            ((double)clock_now() - (double)journal->totals.ended_at) / SECOND;
    }
    if (!member->is_stopped && member->state != NOTICE_FAILED)
        view.awaited = journal_awaited(journal, member->group.size);
    if (any_rank(view.awaited)) {
        view.current = &journal->stall.call;
        view.waited = (double)journal->stall.waited / SECOND;
    }
    bool is_busy =
        journal->totals.begun != journal->totals.ended || member->state == NOTICE_STARTING;
    view.state = member->is_stopped               ? "stopped"
                 : member->state == NOTICE_FAILED ? "failed"
                 : any_rank(view.awaited)         ? "waiting"
                 : is_busy                        ? "busy"
                                                  : "idle";
    return view;
}

static void find_fault(struct group_view *view) {
    struct ranks awaited[FERRY_MAX_RANKS] = {0}, long_awaited = {0};
    for (int rank = 0; rank < view->group->size; rank++) {
        awaited[rank] = view->ranks[rank].awaited;
        if (view->ranks[rank].waited >= LONG_WAIT)
            long_awaited = ranks_or(long_awaited, awaited[rank]);
    }
    view->at_fault = ranks_at_fault(awaited, long_awaited);
    view->is_deadlocked = any_rank(long_awaited) && !any_rank(view->at_fault);
}

void view_group(struct group_view *view, const struct member **next, const struct member *end) {
    const struct member *first = *next;
    *view = (struct group_view){&first->group, first->state == NOTICE_STARTING,
                                .elsewhere = first->elsewhere};
    for (int rank = 0; rank < first->group.size; rank++)
        view->ranks[rank].state = has_rank(&view->elsewhere, rank) ? "remote" : "absent";
    for (; *next < end && share_a_group(first, *next); ++*next) {
        view->ranks[(*next)->rank] = view_rank(*next);
        if ((*next)->state == NOTICE_FAILED)
            view->failure = (*next)->failure;
    }
    find_fault(view);
}

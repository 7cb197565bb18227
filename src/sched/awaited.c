#include "sched/awaited.h"

#include "sched/message.h"

/* The peers of the awaited messages that are newer than the one at hand. */
struct later {
    struct ranks sends[CHANNEL_KINDS], plain_receives;
};

static struct ranks peers_of(const struct message *message) {
    const struct plan *plan = &message->run.op.plan;
    return plan->peer == FERRY_ANY_RANK ? all_ranks(plan->size) : only_rank(plan->peer);
}

/* Returns the later messages that queue behind this one. Tagged receives overtake each other. */
static struct ranks *queue_of(struct later *later, const struct message *message) {
    enum channel_kind kind = message_channel_kind(message);
    return message_is_send(message) ? &later->sends[kind]
           : kind == CHANNEL_PLAIN  ? &later->plain_receives
                                    : NULL;
}

static void mark(struct later *later, struct message *message) {
    struct run *run = &message->run;
    struct ranks *queue = queue_of(later, message), peers = peers_of(message);
    /* A tagged message in its channel has been posted at both ends, so it must not stall. */
    if ((run->op.plan.tag && run->channel) || (queue && any_rank(ranks_and(*queue, peers))))
        run->record.is_unawaited = false;
    if (run->record.is_unawaited)
        return;
    if (queue)
        *queue = ranks_or(*queue, peers);
    if (run->is_held)
        message_of_overlap(message->overlap.blocker)->run.record.is_unawaited = false;
}

/* A message waits only for older ones, so one pass from the newest finds them all. */
void awaited_mark(struct runs_in_flight *runs, bool awaits_all) {
    struct later later = {0};
    struct run *run;
    TAILQ_FOREACH (run, runs, in_flight)
        if (!is_collective(&run->record))
            run->record.is_unawaited = !awaits_all && !atomic_load(&run->op.waiters);
    TAILQ_FOREACH_REVERSE (run, runs, runs_in_flight, in_flight)
        if (!is_collective(&run->record))
            mark(&later, (struct message *)run);
}

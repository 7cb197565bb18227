#include "api/launch.h"

#include "comm/process.h"

static _Thread_local struct user_op *first_collected, *last_collected;

static ferry_result start(struct user_op *op, bool allows_stream_order) {
    if (op->run.op.device)
        process_renew_exit_handler();
    return submit(&op->comm->submitter, &op->run, allows_stream_order);
}

static bool is_before(struct turn a, struct turn b) {
    return a.sequence != b.sequence ? a.sequence < b.sequence : a.turn < b.turn;
}

/* One thread may drive several ranks of a communicator. A driver blocks when a queue is full, and
 * the queue drains only as the other ranks move. So those ranks take turns, one chunk each.
 * Different communicators do not, as a GPU may run its queues through one ring, in the order of the
 * calls. */
static void enqueue(const struct user_op *op, const struct user_op *ranks) {
    for (;;) {
        struct turn earliest = {op->run.op.plan.sequence + 1, 0};
        struct submitter *next = NULL;
        for (const struct user_op *rank = ranks; rank; rank = rank->next_rank) {
            if (rank->comm->id != op->comm->id)
                continue;
            struct turn turn = submit_next_turn(&rank->comm->submitter);
            if (is_before(turn, earliest)) {
                earliest = turn;
                next = &rank->comm->submitter;
            }
        }
        if (!next)
            return;
        submit_enqueue_turn(next);
    }
}

ferry_result launch_now(struct user_op *op) {
    TRY(start(op, true));
    /* This comes first, since enqueuing may block until a poll has opened a gate. */
    if (!run_is_on_stack(&op->run))
        progress_thread_enlist(&op->comm->progress);
    if (op->run.record.is_stream_ordered) {
        op->next_rank = NULL;
        enqueue(op, op);
    }
    return FERRY_OK;
}

/* ---- Groups ---- */

void launch_later(struct user_op *op) {
    op->next_collected = NULL;
    *(first_collected ? &last_collected->next_collected : &first_collected) = op;
    last_collected = op;
}

/* A message's copies are host-ordered, and could be stuck behind a collective's gates. */
static bool has_device_message(const struct user_op *op) {
    while (op && !(op->run.op.device && !kind_is_collective(op->run.op.plan.descriptor.kind)))
        op = op->next_collected;
    return op != NULL;
}

static void add_rank_once(struct user_op **ranks, struct user_op *op) {
    while (*ranks && (*ranks)->comm != op->comm)
        ranks = &(*ranks)->next_rank;
    if (*ranks)
        return;
    op->next_rank = NULL;
    *ranks = op;
}

/* Another thread may have begun to destroy the communicator since the op was collected. */
static void start_or_fail(struct user_op *op, bool allows_stream_order) {
    ferry_result result =
        atomic_load(&op->comm->is_being_destroyed) ? FERRY_ABORTED : start(op, allows_stream_order);
    if (result != FERRY_OK)
        op_complete(&op->run.op, result);
}

void launch_collected(void) {
    struct user_op *first = first_collected, *ranks = NULL;
    if (!first)
        return;
    first_collected = NULL;
    bool allows_stream_order = !has_device_message(first);
    for (struct user_op *op = first; op; op = op->next_collected) {
        comm_hold(op->comm);
        if (comm_is_inherited(op->comm))
            continue;
        start_or_fail(op, allows_stream_order);
        if (!op->next_collected || op->next_collected->comm != op->comm)
            progress_thread_enlist(&op->comm->progress);
        if (op->run.record.is_stream_ordered)
            add_rank_once(&ranks, op);
    }
    for (const struct user_op *op = first; op; op = op->next_collected)
        if (op->run.record.is_stream_ordered)
            enqueue(op, ranks);
    for (const struct user_op *op = first; op; op = op->next_collected)
        comm_drop(&(ferry_comm *){op->comm});
}

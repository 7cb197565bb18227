#include "api/launch.h"

#include "comm/process.h"
#include "comm/proof.h"
#include "device/device.h"

static _Thread_local struct user_op *first_collected, *last_collected;

static ferry_result start(struct user_op *op, bool allows_stream_order) {
    if (op->run.op.device)
        process_renew_exit_handler(AFTER_DRIVER);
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

static bool is_message(const struct user_op *op) {
    return !kind_is_collective(op->run.op.plan.descriptor.kind);
}

static bool is_unscheduled(const struct user_op *op) {
    return op->run.record.is_unscheduled;
}

static bool is_eager_kernel(const struct user_op *op) {
    return is_unscheduled(op) && op->run.record.is_eager;
}

/* A replay makes no call, so the eager collectives that it cannot follow must end before it. */
static void finish_before_replays(struct user_op *op) {
    ferry_comm *comm = op->comm;
    if (!op->run.op.device || comm_is_inherited(comm))
        return;
    if (op->run.device.precedes_replays)
        progress_wait(&comm->progress, &op->run.op, ETERNITY);
    while (is_unscheduled(op) && atomic_load(&comm->sched.collectives.finished) < op->run.follows &&
           !arena_has_failed(&comm->arena))
        progress_poll(&comm->progress, NULL);
}

/* An unscheduled op is complete once it is in its graph or stream. From then on the watchdog
 * covers its kernel. */
static void complete_unscheduled(struct user_op *op, ferry_result result) {
    op->run.record.is_stream_ordered = result == FERRY_OK;
    op_complete(&op->run.op, result);
    process_renew_exit_handler(AFTER_DRIVER);
    progress_thread_enlist(&op->comm->progress);
}

static inline ferry_result start_alone(struct user_op *op) {
    TRY(start(op, true));
    /* This comes first, since enqueuing may block until a poll has opened a gate. */
    progress_thread_enlist(&op->comm->progress);
    if (op->run.record.is_stream_ordered) {
        op->next_rank = NULL;
        enqueue(op, op);
    }
    return FERRY_OK;
}

/* One thread at a time votes for a kernel, so all ranks launch theirs in the same order. */
static ferry_result start_with_vote(struct user_op *op) {
    struct run *run = &op->run;
    run->device.is_waited_for = run->op.joins_stream && !is_message(op);
    bool may_vote = run->device.is_waited_for && !atomic_exchange(&run->op.device->has_voter, true);
    run->device.may_vote = may_vote;
    ferry_result result = start_alone(op);
    if (may_vote)
        atomic_store(&run->op.device->has_voter, false);
    return result;
}

/* A failure in the proof is the communicator's, and the next call reports it. */
static void prove_if_all_wait(struct user_op *op) {
    ferry_comm *comm = op->comm;
    progress_wait(&comm->progress, &op->run.op, ETERNITY);
    if (!arena_has_failed(&comm->arena) &&
        path_all_await_proof(&comm->arena, op->run.op.plan.sequence))
        proof_run(comm, op->run.op.device);
}

ferry_result launch_now(struct user_op *op) {
    if (is_unscheduled(op)) {
        op->run.next = NULL;
        ferry_result result = submit_unscheduled(&op->comm->submitter, &op->run);
        complete_unscheduled(op, result);
        finish_before_replays(op);
        return result;
    }
    TRY(op->run.op.device && op->run.op.device->needs_proof ? start_with_vote(op)
                                                            : start_alone(op));
    finish_before_replays(op);
    if (op->run.op.device && op->run.device.awaits_proof)
        prove_if_all_wait(op);
    return FERRY_OK;
}

/* ---- Groups ---- */

void launch_later(struct user_op *op) {
    op->next_collected = NULL;
    op->is_started = false;
    *(first_collected ? &last_collected->next_collected : &first_collected) = op;
    last_collected = op;
}

/* Since the op was collected, the process may have forked, or another thread may have begun to
 * destroy the communicator. */
static bool is_comm_usable(const struct user_op *op) {
    return !comm_is_inherited(op->comm) && !atomic_load(&op->comm->is_being_destroyed);
}

/* The collected ops while they are being started. */
struct launch {
    struct user_op *ranks; /* the first op of each communicator */
    bool drives_several_ranks;
    bool allows_stream_order;
    const struct user_op *eager_kernel; /* the latest such message */
    bool eager_kernels_span_ranks;
};

static void add_to_launch(struct launch *launch, struct user_op *op) {
    /* A message's copies are host-ordered, and could be stuck behind a collective's gates. */
    launch->allows_stream_order &= !(is_message(op) && op->run.op.device && !is_unscheduled(op));
    if (is_eager_kernel(op)) {
        launch->eager_kernels_span_ranks |=
            launch->eager_kernel && launch->eager_kernel->comm != op->comm;
        launch->eager_kernel = op;
    }
    struct user_op **rank = &launch->ranks;
    for (; *rank && (*rank)->comm != op->comm; rank = &(*rank)->next_rank)
        launch->drives_several_ranks |= (*rank)->comm->id == op->comm->id;
    if (*rank)
        return;
    op->next_rank = NULL;
    *rank = op;
    comm_hold(op->comm);
}

static bool share_launches(const struct user_op *a, const struct user_op *b) {
    bool both_eager = is_eager_kernel(a) && is_eager_kernel(b);
    return a == b || (is_message(a) && is_message(b) && is_unscheduled(b) && a->comm == b->comm &&
                      a->run.op.device == b->run.op.device &&
                      (both_eager || a->run.op.stream == b->run.op.stream));
}

/* Starts the op, and with a message all later ones that can share its launches. */
static void start_unscheduled(struct user_op *first) {
    struct run_list runs = {0};
    for (struct user_op *op = first; op; op = op->next_collected)
        if (share_launches(first, op))
            run_list_add(&runs, &op->run);
    ferry_result result = submit_unscheduled(&first->comm->submitter, runs.first);
    for (struct user_op *op = first; op; op = op->next_collected)
        if (share_launches(first, op)) {
            op->is_started = true;
            complete_unscheduled(op, result);
        }
}

static void start_collected(const struct launch *launch, struct user_op *op) {
    op->is_started = true;
    if (comm_is_inherited(op->comm))
        return;
    /* Ranks that one thread drives may have one stream, in which their kernels could not meet. */
    op->run.op.joins_stream &= !launch->drives_several_ranks;
    /* Nor may one communicator's messages wait behind another's. */
    op->run.op.joins_stream &= !(is_eager_kernel(op) && launch->eager_kernels_span_ranks);
    ferry_result result = FERRY_OK;
    if (!is_comm_usable(op))
        result = FERRY_ABORTED;
    else if (is_unscheduled(op))
        start_unscheduled(op);
    else
        result = start(op, launch->allows_stream_order);
    if (result != FERRY_OK)
        op_complete(&op->run.op, result);
}

/* Starts the same collective, and those before it, on the other ranks that this thread drives. */
static void start_other_ranks(const struct launch *launch, const struct user_op *op) {
    for (struct user_op *later = op->next_collected; later; later = later->next_collected)
        if (!later->is_started && !is_unscheduled(later) && later->comm->id == op->comm->id &&
            submit_count(&later->comm->submitter) < op->run.op.plan.sequence)
            start_collected(launch, later);
}

static void enlist_all(const struct launch *launch) {
    for (const struct user_op *rank = launch->ranks; rank; rank = rank->next_rank)
        if (!comm_is_inherited(rank->comm) && sched_is_busy(&rank->comm->sched))
            progress_thread_enlist(&rank->comm->progress);
}

/* These come last, as in NCCL. They wait for peers, so they must not stand ahead of the copies of
 * the group's host-ordered collectives either. */
static void start_eager_kernels(const struct launch *launch, struct user_op *first) {
    for (struct user_op *op = first; op; op = op->next_collected)
        if (!is_message(op) && op->run.op.device && !op->run.record.is_stream_ordered &&
            !comm_is_inherited(op->comm))
            progress_wait(&op->comm->progress, &op->run.op, ETERNITY);
    /* A first use allocates, which can wait for a kernel that in turn waits for this message. */
    for (struct user_op *op = first; op && launch->eager_kernels_span_ranks;
         op = op->next_collected)
        if (!op->is_started && is_comm_usable(op))
            submit_attach_message(&op->comm->submitter, &op->run);
    for (struct user_op *op = first; op; op = op->next_collected)
        if (!op->is_started)
            start_collected(launch, op);
}

/* Messages start first, so that no blocking driver delays them. A stream-ordered collective starts
 * only when its turn to be enqueued has come, as its deadline runs from then on. */
void launch_collected(void) {
    struct user_op *first = first_collected;
    if (!first)
        return;
    first_collected = NULL;
    struct launch launch = {.allows_stream_order = true};
    for (struct user_op *op = first; op; op = op->next_collected)
        add_to_launch(&launch, op);
    for (struct user_op *op = first; op; op = op->next_collected)
        if (is_message(op) && !op->is_started && !is_eager_kernel(op))
            start_collected(&launch, op);
    for (struct user_op *op = first; op; op = op->next_collected) {
        if (op->is_started || is_eager_kernel(op))
            continue;
        start_collected(&launch, op);
        if (!op->run.record.is_stream_ordered || is_unscheduled(op))
            continue;
        if (launch.drives_several_ranks)
            start_other_ranks(&launch, op);
        enlist_all(&launch);
        enqueue(op, launch.ranks);
    }
    enlist_all(&launch);
    if (launch.eager_kernel)
        start_eager_kernels(&launch, first);
    for (struct user_op *op = first; op; op = op->next_collected)
        finish_before_replays(op);
    for (const struct user_op *rank = launch.ranks; rank; rank = rank->next_rank)
        comm_drop(&(ferry_comm *){rank->comm});
}

void launch_drop_collected(void) {
    for (struct user_op *op = first_collected; op; op = op->next_collected) {
        if (!is_message(op) && is_comm_usable(op))
            submit_refusal(&op->comm->submitter, "its group was cancelled");
        op_complete(&op->run.op, FERRY_ABORTED);
    }
    first_collected = NULL;
}

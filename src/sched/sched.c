#include "sched/sched.h"

#include "base/prefetch.h"
#include "base/thread.h"
#include "base/trace_file.h"
#include "device/device.h"
#include "diag/trace.h"
#include "exec/kernel.h"
#include "net/net.h"
#include "sched/awaited.h"
#include "sched/headers.h"
#include "shm/doorbell.h"
#include "shm/tuning.h"

/* So many polls, or turns of a spin, take a few microseconds. */
enum { FAST_PATH_POLLS = 64, FAST_PATH_SPINS = 128 };
/* The header ring has 16 entries, so acknowledge them to other hosts four at a time. */
enum { HEADERS_AT_ONCE = HEADER_COUNT / 4 };

static _Thread_local volatile bool is_polling_here;

ferry_result sched_init(struct sched *sched, struct arena *arena, const struct rank_map *rank_map,
                        const ferry_config *config) {
    int size = rank_map->size;
    TAILQ_INIT(&sched->runs);
    sched->deadlock.patience = DEADLOCK_PATIENCE;
    sched->watchdog =
        (struct watchdog){.arena = arena, .config = config, .recorder = &sched->recorder};
    sched->collectives.watchdog = &sched->watchdog;
    sched->collectives.headers = &sched->headers;
    sched->kernel_watch.context = &sched->exec;
    sched->kernel_watch.watchdog = &sched->watchdog;
    sched->kernel_watch.scratch = &sched->headers;
    TRY(exec_context_init(&sched->exec, arena, size));
    TRY(messages_init(&sched->messages, &sched->exec, &sched->watchdog, size));
    sched->headers = (struct header_set){0, rank_map, size,
                                         malloc((size_t)size * sizeof *sched->headers.descriptors),
                                         malloc((size_t)size * sizeof *sched->headers.lengths)};
    bool has_all = sched->headers.descriptors && sched->headers.lengths;
    for (int stage = 0; stage < STAGE_COUNT; stage++) {
        struct steps *steps = &sched->collectives.cursors[stage].steps;
        steps->at = malloc(max_collective_steps(size) * sizeof *steps->at);
        has_all &= steps->at != NULL;
    }
    return has_all ? FERRY_OK : fail_system("cannot allocate a communicator");
}

void sched_open(struct sched *sched, struct net *net) {
    sched->exec.net = net;
    sched->limits = tuning_limits(sched->exec.arena);
    sched->collectives.channel = channel_of_collectives(sched->exec.arena);
    notes_open(&sched->notes, &sched->exec);
}

void sched_free(struct sched *sched) {
    for (int stage = 0; stage < STAGE_COUNT; stage++)
        free(sched->collectives.cursors[stage].steps.at);
    free(sched->headers.descriptors);
    free(sched->headers.lengths);
    free(sched->recorder.trace);
    messages_free(&sched->messages);
    exec_context_free(&sched->exec);
}

/* ---- A run's beginning and end ---- */

static void count_runs(struct sched *sched, int change, memory_order order) {
    int count = atomic_load_explicit(&sched->run_count, memory_order_relaxed);
    atomic_store_explicit(&sched->run_count, count + change, order);
}

static inline void add_run(struct sched *sched, struct run *run) {
    count_runs(sched, 1, memory_order_relaxed);
    TAILQ_INSERT_TAIL(&sched->runs, run, in_flight);
}

/* After a failure the pipelines and the messages are never used again, so a new run stays out. */
static void begin(struct sched *sched, struct run *run) {
    add_run(sched, run);
    bool is_healthy = !arena_has_failed(sched->exec.arena);
    if (is_healthy && is_collective(&run->record)) {
        pipeline_add(&sched->collectives, run);
        pipeline_start_early(&sched->collectives, run);
    } else if (is_healthy) {
        messages_add(&sched->messages, (struct message *)run);
    }
    run->record_index = recorder_begin(&sched->recorder, &run->record);
}

static inline void end_run(struct sched *sched, struct run *run, ferry_result result) {
    TAILQ_REMOVE(&sched->runs, run, in_flight);
    if (run->executor->finish)
        run->executor->finish(run);
    recorder_end(&sched->recorder, &run->record, run->record_index, result == FERRY_OK,
                 run->bytes_sent, run->bytes_received);
    op_complete(&run->op, result);
}

/* Its waiter is the thread that polls, so nobody needs waking. */
static void complete_inline(struct sched *sched, struct run *run, ferry_result result) {
    end_run(sched, run, result);
    count_runs(sched, -1, memory_order_release);
}

/* The run may be gone afterwards. */
static void complete(struct sched *sched, struct run *run, ferry_result result) {
    if (run == sched->inline_run) {
        complete_inline(sched, run, result);
        return;
    }
    bool is_on_heap = !run_is_on_stack(run);
    end_run(sched, run, result);
    count_runs(sched, -1, memory_order_seq_cst);
    /* This wakes the op's waiter, and also peers that sleep on a counter that a GPU has written. */
    arena_ring(sched->exec.arena);
    sched->watchdog.poll.moved = true;
    if (is_on_heap)
        run_release(run);
}

/* A failed rank lets its device run on over the slots. So a result counts only if there was still
 * no failure after the last of it was read. */
static void complete_all(struct sched *sched, struct run_list *done) {
    if (!done->first || arena_has_failed(sched->exec.arena))
        return;
    for (struct run *run; (run = run_list_take(done));)
        complete(sched, run, run->is_cancelled ? FERRY_ABORTED : FERRY_OK);
}

static void empty_inbox(struct sched *sched) {
    if (!atomic_load(&sched->inbox))
        return;
    /* The extra count keeps sched_is_busy true while the runs are on their way. */
    count_runs(sched, 1, memory_order_relaxed);
    struct run *oldest = NULL;
    for (struct run *run = atomic_exchange(&sched->inbox, NULL), *older; run; run = older) {
        older = run->next;
        run->next = oldest;
        oldest = run;
    }
    for (struct run *run = oldest, *newer; run; run = newer) {
        newer = run->next;
        begin(sched, run);
    }
    count_runs(sched, -1, memory_order_relaxed);
}

/* ---- Failure ---- */

static void report_failure_once(struct sched *sched) {
    if (sched->failure_is_reported || atomic_load(&sched->was_aborted_here))
        return;
    sched->failure_is_reported = true;
    const ferry_config *config = sched->watchdog.config;
    ferry_result result = arena_failure(sched->exec.arena);
    if (config->on_error)
        config->on_error(config->context, result, ferry_last_error());
    else
        log_line("%s", ferry_last_error());
}

/* A rank may pass a barrier and fail while a slower one is still in it. No failure harms a header,
 * so such calls still succeed, as far as all earlier collectives have. */
static void complete_arrived(struct sched *sched) {
    if (atomic_load(&sched->was_aborted_here) ||
        arena_failure(sched->exec.arena) == FERRY_CORRUPTED)
        return;
    sched->watchdog.is_tick = false;
    for (struct run *run = TAILQ_FIRST(&sched->runs), *next; run; run = next) {
        next = TAILQ_NEXT(run, in_flight);
        if (!is_collective(&run->record))
            continue;
        if (!pipeline_finish_arrived(&sched->collectives, run))
            return;
        complete(sched, run, FERRY_OK);
    }
}

/* The error handler runs before any stream goes on with undefined results, and the program may
 * keep the streams waiting for longer. */
static bool holds_streams(struct sched *sched, bool has_stalled_replay) {
    const ferry_config *config = sched->watchdog.config;
    const struct run *run = TAILQ_FIRST(&sched->runs);
    while (run && !run->record.is_stream_ordered)
        run = TAILQ_NEXT(run, in_flight);
    if (!run && !has_stalled_replay)
        return false;
    report_failure_once(sched);
    if (!config->holds_streams || sched->has_released_streams)
        return false;
    sched->has_released_streams =
        atomic_load(&sched->was_aborted_here) || !config->holds_streams(config->context);
    sched->failed_at = clock_now();
    return !sched->has_released_streams;
}

/* A run fails only when its device has stopped using its buffers, or after DEVICE_GRACE. */
static void fail_runs(struct sched *sched) {
    if (!sched->failed_at) {
        sched->failed_at = clock_now();
        complete_arrived(sched);
    }
    notes_tell_failure(&sched->notes);
    kernel_announce_failure(&sched->exec);
    bool has_stalled_replay = kernel_watch_has_stalled_replay(&sched->kernel_watch);
    bool holds = holds_streams(sched, has_stalled_replay);
    if (has_stalled_replay && !holds)
        kernel_watch_abort_replays(&sched->kernel_watch);
    bool gives_up =
        atomic_load(&sched->exec.device_is_broken) || clock_now() - sched->failed_at > DEVICE_GRACE;
    for (struct run *run = TAILQ_FIRST(&sched->runs), *next; run; run = next) {
        const struct executor *executor = run->executor;
        next = TAILQ_NEXT(run, in_flight);
        /* Eager kernels share one abort bit, so a host-ordered one is held too. */
        if (holds && (run->record.is_stream_ordered || run->record.what.by_kernel))
            continue;
        if (executor->cancel)
            executor->cancel(run);
        if (gives_up || !executor->test || executor->test(run))
            complete(sched, run, arena_failure(sched->exec.arena));
    }
    sched->watchdog.poll.must_poll = true;
}

/* ---- Polls ---- */

/* Tells other hosts of the slots or headers that this rank has finished with. */
static void notify_room(struct sched *sched, enum counter_name name, uint32_t least) {
    counter *word = channel_counter(&sched->collectives.channel, name, sched->exec.arena->rank);
    uint32_t value = atomic_load(word), count = value - counter_word(0);
    if (count - sched->notified[name] < least)
        return;
    sched->notified[name] = count;
    notify_hosts(&sched->exec, NULL, 0, word, value);
}

static void advance_collectives(struct sched *sched) {
    struct pipeline *pipeline = &sched->collectives;
    struct poll_result *poll = &sched->watchdog.poll;
    struct trace *trace = sched->recorder.trace;
    struct run_list done = {0};
    pipeline_advance(pipeline, &done);
    if (trace)
        trace_device_signals(trace, &pipeline->channel);
    if (sched->exec.net) {
        notify_room(sched, COUNTER_DOWN, 1);
        notify_room(sched, COUNTER_CHECKED, HEADERS_AT_ONCE);
    }
    complete_all(sched, &done);
    /* A device's signals do not ring the doorbell. But until a late rank's header has come, which
     * does, they can finish nothing, and only a trace needs to know when they come. */
    const struct run *oldest = pipeline->runs.first;
    poll->must_poll |= poll->uses_device && oldest && (oldest->is_checked || trace);
}

static void advance_messages(struct sched *sched) {
    struct messages *messages = &sched->messages;
    struct run_list done = {0};
    bool cancels =
        atomic_load(&sched->is_draining) && !messages->sends && !sched->collectives.runs.first;
    if (sched->watchdog.is_tick) {
        bool flushes = atomic_load(&sched->flushes);
        awaited_mark(&sched->runs, flushes || atomic_load(&sched->is_draining), flushes || cancels);
    }
    messages_advance(messages, cancels, &done);
    complete_all(sched, &done);
    /* Tell peers that no more receives will come, so that their unmatched sends fail at once. */
    if (sched->watchdog.is_tick && atomic_load(&sched->is_destroyed) &&
        !atomic_load(&sched->inbox) && messages->sends && !messages->receives) {
        atomic_store(&arena_own_block(sched->exec.arena)->state, RANK_CLOSING);
        if (sched->exec.net)
            net_announce(sched->exec.net, RANK_CLOSING);
    }
}

static void give_up(struct sched *sched, const struct stall *stall, const char *words) {
    struct text text = {0};
    text_add_stall(&text, sched->exec.arena, stall, words);
    atomic_store(&sched->was_aborted_here, true);
    arena_fail(sched->exec.arena, fail(FERRY_PEER_LOST, "%s", text.string));
}

/* A program that destroys a communicator has given up the calls that it has not waited for. Those
 * that a stream waits for count as waited for, and so keep their timeouts. */
static void give_up_if_destroyed(struct sched *sched) {
    struct arena *arena = sched->exec.arena;
    const struct stall *stall = watchdog_stall(&sched->watchdog);
    if (!atomic_load(&sched->is_destroyed) || stall->waited < PATIENCE_IN_DESTROY ||
        stall->call.is_unscheduled || !any_rank(without_rank(stall->ranks, arena->rank)) ||
        arena_has_failed(arena))
        return;
    const struct run *run;
    TAILQ_FOREACH (run, &sched->runs, in_flight)
        if (run->record.is_stream_ordered &&
            (run->op.joins_stream || atomic_load(&run->op.is_joined)))
            return;
    give_up(sched, stall, "destroyed the communicator while it was");
}

/* A call may have no deadline of its own, and nobody needs a receive of a process that exits. */
static void give_up_at_exit(struct sched *sched) {
    struct arena *arena = sched->exec.arena;
    int64_t timeout = atomic_load(&sched->exit_timeout);
    const struct stall *stall = &sched->watchdog.findings.message;
    if (!timeout || arena_has_failed(arena))
        return;
    if (stall->call.is_eager && stall->call.what.kind == KIND_RECV)
        timeout = MIN(timeout, PATIENCE_IN_DESTROY);
    else
        stall = watchdog_stall(&sched->watchdog);
    if (any_rank(stall->ranks) && stall->waited >= timeout)
        give_up(sched, stall, "exited while it was");
}

static void end_tick(struct sched *sched) {
    if (atomic_load(&sched->exec.kernels.channels))
        kernel_watch_tick(&sched->kernel_watch, sched->collectives.runs.first);
    watchdog_end_tick(&sched->watchdog);
    give_up_if_destroyed(sched);
    give_up_at_exit(sched);
    deadlock_tick(sched);
    notes_tell_stall(&sched->notes, watchdog_stall(&sched->watchdog));
    /* A job that is stuck is likely to be killed, which would lose the buffered events. */
    if (sched->recorder.trace)
        trace_file_flush();
}

static void poll_locked(struct sched *sched, int64_t now) {
    struct arena *arena = sched->exec.arena;
    watchdog_begin_poll(&sched->watchdog, now);
    empty_inbox(sched);
    if (!arena_has_failed(arena)) {
        if (sched->collectives.runs.first)
            advance_collectives(sched);
        if (sched->messages.sends || sched->messages.receives)
            advance_messages(sched);
        /* A trace wants every replay, and so must read the logs before they wrap. */
        if (sched->recorder.trace)
            kernel_watch_read_logs(&sched->kernel_watch);
        if (sched->watchdog.is_tick)
            end_tick(sched);
    }
    if (arena_has_failed(arena))
        fail_runs(sched);
}

static bool try_lock(struct sched *sched, enum poller poller) {
    enum poller none = POLLER_NONE;
    is_polling_here = true;
    if (atomic_compare_exchange_strong(&sched->poller, &none, poller))
        return true;
    is_polling_here = false;
    return false;
}

static void unlock(struct sched *sched) {
    arena_flush_signals(sched->exec.arena);
    atomic_store_explicit(&sched->poller, POLLER_NONE, memory_order_release);
    is_polling_here = false;
}

struct poll_result sched_poll(struct sched *sched, int64_t now) {
    if (!try_lock(sched, POLLER_OTHER))
        return (struct poll_result){.must_poll = true};
    poll_locked(sched, now);
    struct poll_result poll = sched->watchdog.poll;
    unlock(sched);
    return poll;
}

void sched_read_logs(struct sched *sched) {
    while (!try_lock(sched, POLLER_OTHER))
        sched_yield();
    if (!arena_has_failed(sched->exec.arena))
        kernel_watch_read_logs(&sched->kernel_watch);
    unlock(sched);
}

void sched_move_mailboxes(struct sched *sched, char *base) {
    struct arena *arena = sched->exec.arena;
    while (!try_lock(sched, POLLER_OTHER))
        sched_yield();
    arena->kernel_pairs = base + 2 * (size_t)arena->size * arena->kernel_mailbox_bytes;
    arena->kernel_mailboxes = base;
    unlock(sched);
}

bool sched_is_polling_here(void) {
    return is_polling_here;
}

/* ---- The fast path ---- */

/* Returns whether a poll would have nothing to do but to advance a run that begins now. */
static bool is_idle(struct sched *sched) {
    return TAILQ_EMPTY(&sched->runs) && !sched->exec.net && !sched->recorder.trace &&
           !arena_has_failed(sched->exec.arena);
}

/* Returns whether the run's stages follow one another, so that a wait holds up no other work. */
static bool is_serial(const struct run *run) {
    const struct plan *plan = &run->op.plan;
    return !is_collective(&run->record) || (!plan->descriptor.open_ended && plan->chunks <= 1);
}

/* Does what begin and a poll would do. The header leaves first, so that the rest overlaps its
 * flight. */
static void run_in_headers(struct sched *sched, struct run *run) {
    prefetch_to_write(arena_header(sched->exec.arena, run->op.plan.rank, run->op.plan.sequence));
    add_run(sched, run);
    pipeline_start_alone(&sched->collectives, run);
    run->record_index = recorder_begin(&sched->recorder, &run->record);
    if (pipeline_finish_alone(&sched->collectives, run) && !arena_has_failed(sched->exec.arena))
        complete_inline(sched, run, FERRY_OK);
}

void sched_run_inline(struct sched *sched, struct run *run) {
    bool has_core = cores_per_rank() >= (sched->exec.net ? 2 : 1);
    bool is_alone = is_idle(sched) && is_serial(run);
    sched->inline_run = run;
    sched->watchdog.spins = has_core && is_alone ? FAST_PATH_SPINS : 0;
    if (is_alone && is_collective(&run->record) && !run->op.plan.chunks)
        run_in_headers(sched, run);
    else
        begin(sched, run);
    for (int polls = has_core ? FAST_PATH_POLLS : 1; polls && !op_has_completed(&run->op);
         polls--) {
        poll_locked(sched, 0);
        if (!sched->watchdog.poll.moved)
            cpu_relax();
    }
    sched->watchdog.spins = 0;
    sched->inline_run = NULL;
    if (atomic_load(&run->op.result) != FERRY_OK)
        sched_keep_owner(sched, run);
    unlock(sched);
}

bool sched_accept(struct sched *sched, struct run *run) {
    if (!run_is_on_stack(run)) {
        run_retain(run);
    } else if (try_lock(sched, POLLER_INLINE)) {
        watchdog_begin_poll(&sched->watchdog, 0);
        empty_inbox(sched);
        return true;
    }
    sched_keep_owner(sched, run);
    run->next = atomic_load_explicit(&sched->inbox, memory_order_relaxed);
    while (!atomic_compare_exchange_weak(&sched->inbox, &run->next, run))
        continue;
    arena_ring(sched->exec.arena);
    return false;
}

void sched_await_inline_poll(struct sched *sched) {
    for (int64_t waited = 0; atomic_load(&sched->poller) == POLLER_INLINE;)
        waited += nap_and_count(waited);
}

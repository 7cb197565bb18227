#include "wait/wait.h"

#include "diag/blame.h"
#include "diag/status_page.h"

#include <stdio.h>

/* A shorter wait is left to end by itself, so that Ctrl-C in a healthy job fails nothing. */
#define PATIENCE_WHEN_INTERRUPTED (500 * MILLISECOND)

void watchdog_begin_tick(struct watchdog *watchdog, int64_t now) {
    /* Time in which this process was stopped, as by Ctrl-Z, is not held against its peers. */
    watchdog->elapsed = MIN(now - (watchdog->next_tick - WATCHDOG_INTERVAL), SECOND / 2);
    watchdog->uptime += watchdog->elapsed;
    watchdog->next_tick = now + WATCHDOG_INTERVAL;
    remove_rank(&watchdog->suspects, watchdog->arena->rank);
    FOR_EACH_RANK (rank, watchdog->suspects) {
        if (!has_rank(&watchdog->departed, rank) && arena_has_departed(watchdog->arena, rank))
            add_rank(&watchdog->departed, rank);
        if (arena_rank_state(watchdog->arena, rank) == RANK_CLOSING)
            add_rank(&watchdog->closing, rank);
    }
    watchdog->suspects = (struct ranks){0};
    watchdog->findings = (struct findings){0};
}

/* ---- Ticks ---- */

static struct ranks those_that_died(const struct arena *arena, struct ranks departed) {
    FOR_EACH_RANK (rank, departed)
        if (arena_rank_state(arena, rank) != RANK_ACTIVE)
            remove_rank(&departed, rank);
    return departed;
}

static void fail_departed(struct arena *arena, const struct op_record *call, struct ranks lost) {
    if (!any_rank(lost))
        return;
    /* Name a rank that died first, as the others may have left because of it. */
    struct ranks died = those_that_died(arena, lost);
    int rank = lowest_rank(any_rank(died) ? died : lost);
    struct text text = {0};
    text_add_process(&text, arena, rank);
    text_add(&text, " %s during ", arena_departure_word(arena, rank));
    if (!is_collective(call))
        text_add(&text, "rank %d's ", arena_global_rank(arena));
    text_add_op(&text, arena->rank_map, call);
    if (any_rank(died) && atomic_load(&arena->remote_ranks[rank].connection) == CONNECTION_LOST)
        text_add(&text, ": its host does not answer rank %d", arena_global_rank(arena));
    blame_add_note(&text, arena, rank, "; it ");
    arena_fail(arena, fail(FERRY_PEER_LOST, "%s", text.string));
}

void text_add_stall(struct text *text, const struct arena *arena, const struct stall *stall,
                    const char *words) {
    text_add(text, "rank %d %s in ", arena_global_rank(arena), words);
    text_add_op(text, arena->rank_map, &stall->call);
    text_add(text, " waiting for ");
    blame_wait(text, arena, stall->ranks);
}

static void fail_stalled(struct arena *arena, const struct stall *stall, int64_t timeout) {
    struct text words = {0}, text = {0};
    text_add(&words, "timed out after %g s", (double)timeout / SECOND);
    text_add_stall(&text, arena, stall, timeout ? words.string : "was interrupted");
    arena_fail(arena, fail(timeout ? FERRY_TIMEOUT : FERRY_INTERRUPTED, "%s", text.string));
}

void watchdog_log_stall(const struct watchdog *watchdog, const char *words) {
    const struct arena *arena = watchdog->arena;
    struct text text = {0};
    text_add_stall(&text, arena, watchdog_stall(watchdog), words);
    text_add_subgroup(&text, arena->rank_map);
    log_line("%s", text.string);
}

/* Of a host's ranks that wait in one collective, the first to get here speaks for all. */
static bool is_first_to_tell(const struct arena *arena, const struct op_record *call) {
    int64_t number = call->is_unscheduled ? -call->number : call->number;
    return !is_collective(call) || atomic_exchange(&arena->globals->long_wait, number) != number;
}

static void tell_of_long_wait(struct watchdog *watchdog) {
    const struct stall *stall = watchdog_stall(watchdog);
    bool is_long = any_rank(stall->ranks) && stall->waited >= LONG_WAIT;
    if (is_long && !watchdog->has_told_of_long_wait &&
        is_first_to_tell(watchdog->arena, &stall->call))
        watchdog_log_stall(watchdog, "has spent a minute");
    watchdog->has_told_of_long_wait = is_long;
}

static void show_remote_fault(const struct arena *arena, const struct stall *stall) {
    struct remote_fault *fault = &arena->status_entry->remote_fault;
    if (arena->topology.hosts == 1 || !any_rank(stall->ranks) || stall->waited < SECOND / 2 ||
        stall->seen_at - fault->found_at < SECOND / 4)
        return;
    struct text text = {0};
    fault->at_fault = blame_find(&text, arena, stall->ranks);
    snprintf(fault->text, sizeof fault->text, "%.*s", (int)sizeof fault->text - 1, text.string);
    fault->found_at = stall->seen_at;
}

/* Notes the missing ranks for the next tick, and returns those that are known to be gone. */
static struct ranks suspect(struct watchdog *watchdog, const struct wait *wait,
                            struct ranks missing) {
    const struct topology *topology = &watchdog->arena->topology;
    /* A remote rank's signals in collectives come by way of its relay rank. */
    for (int rank = 0; rank < topology->size && is_collective(wait->call); rank++)
        if (has_rank(&missing, rank))
            add_rank(&missing, topology_relay(topology, topology->host, rank));
    watchdog->suspects = ranks_or(watchdog->suspects, missing);
    bool sends = wait->call->what.kind == KIND_SEND;
    return ranks_and(missing,
                     sends ? ranks_or(watchdog->departed, watchdog->closing) : watchdog->departed);
}

static void check_stalled(struct watchdog *watchdog, struct wait *wait, struct ranks missing) {
    struct findings *found = &watchdog->findings;
    /* A message may be posted long before it is needed, so its timer stands still until then. */
    if (wait->call->is_unawaited) {
        wait->since += wait->since ? watchdog->elapsed : 0;
        return;
    }
    if (!wait->since)
        wait->since = watchdog->uptime;
    struct stall stall = {*wait->call, missing, watchdog->uptime - wait->since,
                          watchdog->next_tick - WATCHDOG_INTERVAL};
    bool in_stages = is_collective(wait->call);
    struct stall *longest = in_stages ? &found->collective : &found->message;
    if (!any_rank(longest->ranks) || stall.waited > longest->waited)
        *longest = stall;
    /* A stage that waits for its own rank too is held up by another stage, or by the device. */
    if (in_stages && !has_rank(&missing, watchdog->arena->rank))
        found->stages_await = ranks_or(found->stages_await, missing);
    if (stall.waited >= wait->timeout && !any_rank(found->late.ranks)) {
        found->late = stall;
        found->timeout = wait->timeout;
    }
}

bool wait_is_interrupted(const ferry_config *config, int64_t waited) {
    return waited >= PATIENCE_WHEN_INTERRUPTED && config->is_interrupted &&
           config->is_interrupted(config->context);
}

static bool is_interrupted(const struct watchdog *watchdog, const struct stall *stall) {
    return any_rank(without_rank(stall->ranks, watchdog->arena->rank)) &&
           wait_is_interrupted(watchdog->config, stall->waited);
}

void watchdog_end_tick(struct watchdog *watchdog) {
    struct findings *found = &watchdog->findings;
    if (watchdog->has_moved || watchdog->poll.moved)
        watchdog->moved_at = watchdog->uptime;
    watchdog->has_moved = false;
    struct ranks stages_await =
        any_rank(found->stages_await) ? found->stages_await : only_rank(watchdog->arena->rank);
    if (any_rank(found->collective.ranks))
        found->collective.ranks = stages_await;
    bool is_late = any_rank(found->late.ranks);
    if (is_late && is_collective(&found->late.call))
        found->late.ranks = stages_await;
    recorder_note_stall(watchdog->recorder, watchdog_stall(watchdog));
    show_remote_fault(watchdog->arena, watchdog_stall(watchdog));
    if (is_late)
        fail_stalled(watchdog->arena, &found->late, found->timeout);
    else if (is_interrupted(watchdog, watchdog_stall(watchdog)))
        fail_stalled(watchdog->arena, watchdog_stall(watchdog), 0);
    else
        tell_of_long_wait(watchdog);
}

/* ---- Waits ---- */

static struct ranks ranks_short_of(const struct condition *condition) {
    struct ranks missing = *condition->ranks;
    FOR_EACH_RANK (rank, missing)
        if (has_reached(condition, rank))
            remove_rank(&missing, rank);
    return missing;
}

void wait_note_unmet(struct watchdog *watchdog, struct wait *wait, struct condition condition,
                     int first) {
    struct ranks missing = ranks_or(ranks_short_of(&condition), only_rank(first));
    fail_departed(watchdog->arena, wait->call, suspect(watchdog, wait, missing));
    check_stalled(watchdog, wait, missing);
}

void wait_foresee(struct watchdog *watchdog, const struct wait *wait, struct condition condition) {
    wait_foresee_ranks(watchdog, wait, ranks_short_of(&condition));
}

void wait_foresee_ranks(struct watchdog *watchdog, const struct wait *wait, struct ranks ranks) {
    fail_departed(watchdog->arena, wait->call, suspect(watchdog, wait, ranks));
}

void wait_for_any(struct watchdog *watchdog, struct wait *wait, struct ranks ranks) {
    watchdog->poll.wake_on |= rank_bits(ranks);
    if (!watchdog->is_tick)
        return;
    /* A rank that left in good order owed nothing, as long as another may still send. */
    struct ranks lost = suspect(watchdog, wait, ranks);
    if (any_rank(ranks_minus(without_rank(ranks, watchdog->arena->rank), lost)))
        lost = those_that_died(watchdog->arena, lost);
    fail_departed(watchdog->arena, wait->call, lost);
    check_stalled(watchdog, wait, ranks);
}

void wait_of_kernel(struct watchdog *watchdog, struct wait *wait, struct ranks missing,
                    struct ranks confirmed) {
    fail_departed(watchdog->arena, wait->call,
                  ranks_and(suspect(watchdog, wait, missing), confirmed));
    check_stalled(watchdog, wait, missing);
}

void wait_with_deadline(struct watchdog *watchdog, struct wait *wait, int rank) {
    if (watchdog->is_tick)
        check_stalled(watchdog, wait, only_rank(rank));
}

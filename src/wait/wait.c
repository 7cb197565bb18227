#include "wait/wait.h"

#include "base/thread.h"
#include "diag/blame.h"
#include "shm/doorbell.h"

/* A shorter wait is left to end by itself, so that Ctrl-C in a healthy job fails nothing. */
#define PATIENCE_WHEN_INTERRUPTED (500 * MILLISECOND)

static void begin_probe(struct watch *watch, int64_t now) {
    /* Time in which this process was stopped, as by Ctrl-Z, is not held against its peers. */
    watch->uptime += MIN(now - (watch->next_probe - WATCHDOG_INTERVAL), SECOND / 2);
    watch->next_probe = now + WATCHDOG_INTERVAL;
    remove_rank(&watch->suspects, watch->arena->rank);
    FOR_EACH_RANK (rank, watch->suspects) {
        if (!has_rank(&watch->departed, rank) && arena_has_departed(watch->arena, rank))
            add_rank(&watch->departed, rank);
        if (arena_rank_state(watch->arena, rank) == RANK_CLOSING)
            add_rank(&watch->closing, rank);
    }
    watch->suspects = (struct ranks){0};
    watch->probe = (struct probe){0};
}

void watch_begin_pass(struct watch *watch, int64_t now) {
    watch->pass = (struct pass){0};
    watch->probing = now > watch->next_probe;
    if (watch->probing)
        begin_probe(watch, now);
}

/* ---- Probes ---- */

static struct ranks those_that_died(const struct arena *arena, struct ranks departed) {
    FOR_EACH_RANK (rank, departed)
        if (arena_rank_state(arena, rank) != RANK_ACTIVE)
            remove_rank(&departed, rank);
    return departed;
}

static void fail_departed(struct arena *arena, const struct op_record *call, struct ranks lost) {
    if (!any_rank(lost))
        return;
    /* The others may have left because of it. */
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

static void fail_stalled(struct arena *arena, const struct stall *stall, int64_t timeout) {
    struct text text = {0};
    text_add(&text, "rank %d ", arena_global_rank(arena));
    if (timeout)
        text_add(&text, "timed out after %g s in ", (double)timeout / SECOND);
    else
        text_add(&text, "was interrupted in ");
    text_add_op(&text, arena->rank_map, &stall->call);
    text_add(&text, " waiting for ");
    blame_wait(&text, arena, stall->ranks);
    arena_fail(arena, fail(timeout ? FERRY_TIMEOUT : FERRY_INTERRUPTED, "%s", text.string));
}

/* Notes them for the next probe, and gives those of them that are known to be gone. */
static struct ranks suspect(struct watch *watch, const struct wait *wait, struct ranks missing) {
    const struct topology *topology = &watch->arena->topology;
    /* What other hosts post in collectives comes by way of their relay ranks. */
    for (int rank = 0; rank < topology->size && is_collective(wait->call); rank++)
        if (has_rank(&missing, rank))
            add_rank(&missing, topology_relay(topology, topology->host, rank));
    watch->suspects = ranks_or(watch->suspects, missing);
    bool sends = wait->call->what.kind == KIND_SEND;
    return ranks_and(missing, sends ? ranks_or(watch->departed, watch->closing) : watch->departed);
}

static void check_stalled(struct watch *watch, struct wait *wait, struct ranks missing) {
    struct probe *probe = &watch->probe;
    if (!wait->since)
        wait->since = watch->uptime;
    struct stall stall = {*wait->call, missing, watch->uptime - wait->since,
                          watch->next_probe - WATCHDOG_INTERVAL};
    bool in_stages = is_collective(wait->call);
    struct stall *longest = in_stages ? &probe->collective : &probe->transfer;
    if (!any_rank(longest->ranks) || stall.waited > longest->waited)
        *longest = stall;
    /* A stage that waits for its own rank too is held up by another stage, or by the device. */
    if (in_stages && !has_rank(&missing, watch->arena->rank))
        probe->stages_await = ranks_or(probe->stages_await, missing);
    if (stall.waited >= wait->timeout && !any_rank(probe->late.ranks)) {
        probe->late = stall;
        probe->timeout = wait->timeout;
    }
}

bool wait_is_interrupted(const ferry_config *config, int64_t waited) {
    return waited >= PATIENCE_WHEN_INTERRUPTED && config->is_interrupted &&
           config->is_interrupted(config->context);
}

static bool is_interrupted(const struct watch *watch, const struct stall *stall) {
    return any_rank(without_rank(stall->ranks, watch->arena->rank)) &&
           wait_is_interrupted(watch->config, stall->waited);
}

void watch_end_probe(struct watch *watch, bool is_attended) {
    struct probe *probe = &watch->probe;
    /* A receive may be posted long before it is needed. */
    if (!is_attended)
        probe->transfer.ranks = (struct ranks){0};
    struct ranks stages_await =
        any_rank(probe->stages_await) ? probe->stages_await : only_rank(watch->arena->rank);
    if (any_rank(probe->collective.ranks))
        probe->collective.ranks = stages_await;
    bool is_late = any_rank(probe->late.ranks);
    if (is_late && is_collective(&probe->late.call))
        probe->late.ranks = stages_await;
    recorder_note_stall(&watch->recorder, watch_stall(watch));
    if (is_late)
        fail_stalled(watch->arena, &probe->late, probe->timeout);
    else if (is_interrupted(watch, watch_stall(watch)))
        fail_stalled(watch->arena, watch_stall(watch), 0);
}

/* ---- Waits ---- */

static bool has_reached(const struct condition *condition, int rank) {
    const counter *word =
        (const counter *)((const char *)condition->word + condition->stride * rank);
    return counter_reached(atomic_load(word), condition->value);
}

/* Or -1. */
static int first_short_of(const struct condition *condition) {
    if (!condition->ranks)
        return has_reached(condition, condition->rank) ? -1 : condition->rank;
    FOR_EACH_RANK (rank, *condition->ranks)
        if (!has_reached(condition, rank))
            return rank;
    return -1;
}

static struct ranks ranks_short_of(const struct condition *condition) {
    struct ranks missing = condition->ranks ? *condition->ranks : only_rank(condition->rank);
    FOR_EACH_RANK (rank, missing)
        if (has_reached(condition, rank))
            remove_rank(&missing, rank);
    return missing;
}

bool wait_for(struct watch *watch, struct wait *wait, struct condition condition) {
    int first = first_short_of(&condition);
    if (first < 0) {
        wait->since = 0;
        return true;
    }
    /* All of them are needed, so waking for one is enough. */
    watch->pass.wake_on |= rank_bit(first);
    if (watch->probing) {
        struct ranks missing = ranks_or(ranks_short_of(&condition), only_rank(first));
        fail_departed(watch->arena, wait->call, suspect(watch, wait, missing));
        check_stalled(watch, wait, missing);
    }
    return false;
}

void wait_foresee(struct watch *watch, const struct wait *wait, struct condition condition) {
    fail_departed(watch->arena, wait->call, suspect(watch, wait, ranks_short_of(&condition)));
}

void wait_for_any(struct watch *watch, struct wait *wait, struct ranks ranks) {
    watch->pass.wake_on |= rank_bits(ranks);
    if (!watch->probing)
        return;
    /* A rank that left in good order owed nothing, as long as another may still send. */
    struct ranks lost = suspect(watch, wait, ranks);
    if (any_rank(ranks_minus(without_rank(ranks, watch->arena->rank), lost)))
        lost = those_that_died(watch->arena, lost);
    fail_departed(watch->arena, wait->call, lost);
    check_stalled(watch, wait, ranks);
}

void wait_for_network(struct watch *watch, struct wait *wait, int rank) {
    if (watch->probing)
        check_stalled(watch, wait, only_rank(rank));
}

int64_t rest_after(struct rest *rest, struct arena *arena, struct pass pass, int64_t spin,
                   int64_t deadline) {
    int64_t now = clock_now();
    if (!rest->since)
        rest->since = now;
    int64_t waited = now - rest->since;
    uint64_t ranks = pass.wake_on | rank_bit(arena->rank);
    if (waited < spin) {
        cpu_relax();
    } else if (ranks & ~rest->epoch_ranks) {
        rest->epoch = arena_prepare_to_sleep(arena, ranks);
        rest->epoch_ranks = ranks;
    } else {
        int64_t nap = pass.must_poll ? polling_nap(waited) : WATCHDOG_INTERVAL;
        arena_sleep(arena, rest->epoch, ranks, MIN(now + nap, deadline));
        rest->epoch_ranks = 0;
        now = clock_now();
    }
    return now;
}

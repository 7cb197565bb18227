#include "arena/wait.h"

#include "arena/bell.h"
#include "arena/blame.h"
#include "base/thread.h"

static void begin_probe(struct watch *watch, int64_t now) {
    /* Time in which this process was stopped, as by Ctrl-Z, is not held against its peers. */
    watch->uptime += MIN(now - (watch->next_probe - PROBE_INTERVAL), SECOND / 2);
    watch->next_probe = now + PROBE_INTERVAL;
    watch->departed |= arena_departed(watch->arena, watch->suspects & ~watch->departed);
    watch->deaf |= arena_with_standing(watch->arena, watch->suspects, STANDING_DEAF);
    watch->suspects = 0;
    watch->probe = (struct probe){0};
}

void watch_begin_pass(struct watch *watch, int64_t now) {
    watch->pass = (struct pass){0};
    watch->probing = now > watch->next_probe;
    if (watch->probing)
        begin_probe(watch, now);
}

/* ---- Probes ---- */

static void fail_departed(struct arena *arena, const struct call_record *call, uint64_t lost) {
    /* The others may have left because of it. */
    uint64_t died = arena_with_standing(arena, lost, STANDING_PRESENT);
    int rank = lowest_rank(died ? died : lost);
    struct text text = {0};
    text_add(&text, "rank %d (pid %d) %s during ", job_rank(arena->group, rank),
             arena->blocks[rank].pid, died ? "ended" : "left");
    if (!is_collective(call))
        text_add(&text, "rank %d's ", arena_job_rank(arena));
    text_add_call(&text, arena->group, call);
    blame_add_aside(&text, arena, rank, "; it ");
    arena_fail(arena, fail(FERRY_PEER_LOST, "%s", text.string));
}

static void fail_stalled(struct arena *arena, const struct stall *stall, int64_t timeout) {
    struct text text = {0};
    text_add(&text, "rank %d ", arena_job_rank(arena));
    if (timeout)
        text_add(&text, "timed out after %g s in ", (double)timeout / SECOND);
    else
        text_add(&text, "was interrupted in ");
    text_add_call(&text, arena->group, &stall->call);
    text_add(&text, " waiting for ");
    blame_wait(&text, arena, stall->ranks);
    arena_fail(arena, fail(timeout ? FERRY_TIMEOUT : FERRY_INTERRUPTED, "%s", text.string));
}

static void check_stalled(struct watch *watch, struct wait *wait, uint64_t missing, uint64_t lost) {
    struct probe *probe = &watch->probe;
    watch->suspects |= missing;
    if (!wait->since)
        wait->since = watch->uptime;
    if (lost)
        fail_departed(watch->arena, wait->call, lost);
    struct stall stall = {*wait->call, missing, watch->uptime - wait->since,
                          watch->next_probe - PROBE_INTERVAL};
    bool in_lanes = is_collective(wait->call);
    struct stall *longest = in_lanes ? &probe->collective : &probe->transfer;
    if (!longest->ranks || stall.waited > longest->waited)
        *longest = stall;
    /* A lane that waits for its own rank too is held up by another lane, or by the device. */
    if (in_lanes && !has_rank(missing, watch->arena->rank))
        probe->lanes_await |= missing;
    if (stall.waited >= wait->timeout && !probe->late.ranks) {
        probe->late = stall;
        probe->timeout = wait->timeout;
    }
}

static bool is_interrupted(const struct watch *watch, const struct stall *stall) {
    const ferry_config *config = watch->config;
    return stall->ranks & ~rank_bit(watch->arena->rank) && config->is_interrupted &&
           stall->waited >= PATIENCE_WHEN_INTERRUPTED && config->is_interrupted(config->context);
}

void watch_end_probe(struct watch *watch, bool is_attended) {
    struct probe *probe = &watch->probe;
    /* A receive may be posted long before it is needed. */
    if (!is_attended)
        probe->transfer.ranks = 0;
    uint64_t lanes_await = probe->lanes_await ? probe->lanes_await : rank_bit(watch->arena->rank);
    if (probe->collective.ranks)
        probe->collective.ranks = lanes_await;
    if (probe->late.ranks && is_collective(&probe->late.call))
        probe->late.ranks = lanes_await;
    journal_note_stall(&watch->scribe, watch_stall(watch));
    if (probe->late.ranks)
        fail_stalled(watch->arena, &probe->late, probe->timeout);
    else if (is_interrupted(watch, watch_stall(watch)))
        fail_stalled(watch->arena, watch_stall(watch), 0);
}

/* ---- Waits ---- */

static uint64_t ranks_short_of(struct goal goal) {
    uint64_t missing = 0;
    for (uint64_t ranks = goal.ranks; ranks;) {
        int rank = take_lowest_rank(&ranks);
        const counter *word = (const counter *)((const char *)goal.word + goal.stride * rank);
        if (!counter_reached(atomic_load(word), goal.value))
            missing |= rank_bit(rank);
    }
    return missing;
}

bool wait_for(struct watch *watch, struct wait *wait, struct goal goal) {
    uint64_t missing = ranks_short_of(goal);
    if (!missing) {
        wait->since = 0;
        return true;
    }
    /* All of them are needed, so waking for one is enough. */
    watch->pass.wake_on |= rank_bit(lowest_rank(missing));
    if (watch->probing) {
        uint64_t gone = watch->departed | (wait->call->what.kind == KIND_SEND ? watch->deaf : 0);
        check_stalled(watch, wait, missing, missing & gone);
    }
    return false;
}

void wait_foresee(struct watch *watch, const struct wait *wait, struct goal goal) {
    uint64_t missing = ranks_short_of(goal);
    watch->suspects |= missing;
    if (missing & watch->departed)
        fail_departed(watch->arena, wait->call, missing & watch->departed);
}

void wait_for_any(struct watch *watch, struct wait *wait, uint64_t ranks) {
    watch->pass.wake_on |= ranks;
    if (!watch->probing)
        return;
    /* A rank that left in good order owed nothing, as long as another may still send. */
    uint64_t peers = ranks & ~rank_bit(watch->arena->rank);
    uint64_t lost = peers & watch->departed;
    if (lost != peers)
        lost = arena_with_standing(watch->arena, lost, STANDING_PRESENT);
    check_stalled(watch, wait, ranks, lost);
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
    } else if (ranks & ~rest->ticket_ranks) {
        rest->ticket = bell_ticket(arena, ranks);
        rest->ticket_ranks = ranks;
    } else {
        int64_t nap = pass.must_poll ? polling_nap(waited) : PROBE_INTERVAL;
        bell_sleep(arena, rest->ticket, ranks, MIN(now + nap, deadline));
        rest->ticket_ranks = 0;
        now = clock_now();
    }
    return now;
}

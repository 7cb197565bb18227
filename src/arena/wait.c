#include "arena/wait.h"

#include "arena/bell.h"
#include "base/text.h"
#include "base/thread.h"

#include <inttypes.h>

void watch_begin_pass(struct watch *watch, int64_t now) {
    watch->pass = (struct pass){0};
    watch->probing = now > watch->next_probe;
    if (!watch->probing)
        return;
    /* Time in which this process was stopped, as by Ctrl-Z, is not held against its peers. */
    watch->uptime += MIN(now - (watch->next_probe - PROBE_INTERVAL), SECOND / 2);
    watch->next_probe = now + PROBE_INTERVAL;
    watch->departed |= arena_departed(watch->arena, watch->suspects & ~watch->departed);
    watch->suspects = 0;
}

static void add_call(struct text *text, const struct wait *wait) {
    text_add(text, "%s", wait->call);
    if (wait->number)
        text_add(text, " #%" PRId64, wait->number);
}

static void fail_departed(struct arena *arena, const struct wait *wait, int rank) {
    const struct rank_block *block = &arena->blocks[rank];
    struct text text = {0};
    text_add(&text, "rank %d (pid %d) %s while rank %d waited for it in ", rank, block->pid,
             atomic_load(&block->standing) == STANDING_PRESENT ? "ended" : "left", arena->rank);
    add_call(&text, wait);
    arena_fail(arena, fail(FERRY_PEER_LOST, "%s", text.string));
}

static void fail_late(struct arena *arena, const struct wait *wait, uint64_t missing) {
    uint64_t peers = missing & ~rank_bit(arena->rank);
    struct text text = {0};
    text_add(&text, "rank %d timed out after %g s in ", arena->rank,
             (double)wait->timeout / SECOND);
    add_call(&text, wait);
    text_add(&text, " waiting for %s", peers ? "" : "its own earlier work");
    if (peers)
        text_add_ranks(&text, peers);
    arena_fail(arena, fail(FERRY_TIMEOUT, "%s", text.string));
}

static void check_stalled(struct watch *watch, struct wait *wait, uint64_t missing, uint64_t lost) {
    watch->suspects |= missing;
    if (!wait->since)
        wait->since = watch->uptime;
    if (lost)
        fail_departed(watch->arena, wait, lowest_rank(lost));
    else if (watch->uptime - wait->since >= wait->timeout)
        fail_late(watch->arena, wait, missing);
}

bool wait_for(struct watch *watch, struct wait *wait, struct goal goal) {
    uint64_t missing = 0;
    for (uint64_t ranks = goal.ranks; ranks;) {
        int rank = take_lowest_rank(&ranks);
        const counter *word = (const counter *)((const char *)goal.word + goal.stride * rank);
        if (!counter_reached(atomic_load(word), goal.value))
            missing |= rank_bit(rank);
    }
    if (!missing) {
        wait->since = 0;
        return true;
    }
    /* All of them are needed, so waking for one is enough. */
    watch->pass.wake_on |= rank_bit(lowest_rank(missing));
    if (watch->probing)
        check_stalled(watch, wait, missing, missing & watch->departed);
    return false;
}

void wait_for_any(struct watch *watch, struct wait *wait, uint64_t ranks) {
    watch->pass.wake_on |= ranks;
    if (!watch->probing)
        return;
    /* A rank that left in good order owed nothing, as long as another may still send. */
    uint64_t peers = ranks & ~rank_bit(watch->arena->rank);
    uint64_t lost = peers & watch->departed;
    if (lost != peers)
        for (uint64_t gone = lost; gone;) {
            int rank = take_lowest_rank(&gone);
            if (atomic_load(&watch->arena->blocks[rank].standing) != STANDING_PRESENT)
                lost &= ~rank_bit(rank);
        }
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

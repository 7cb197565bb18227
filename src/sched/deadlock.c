#include "sched/deadlock.h"

#include "base/blocked_threads.h"
#include "base/process_state.h"
#include "base/shared_words.h"
#include "sched/sched.h"

#define LOOK_INTERVAL (100 * MILLISECOND)
#define CHAIN_LIFETIME SECOND

static const struct wait_chain endless = {.length = {UINT32_MAX, UINT32_MAX}};

static struct wait_chain load_chain(const struct wait_chain *shared) {
    struct wait_chain chain;
    load_words(&chain, shared, sizeof chain);
    return chain.good_until > clock_now() ? chain : (struct wait_chain){0};
}

static void combine(struct wait_chain *chain, struct wait_chain other, bool needs_both) {
    for (int at = 0; at < CERTAINTIES; at++)
        chain->length[at] = needs_both ? MAX(chain->length[at], other.length[at])
                                       : MIN(chain->length[at], other.length[at]);
    chain->members = ranks_or(chain->members, other.members);
}

/* ---- One communicator's ops ---- */

static struct wait_chain chain_of_rank(const struct arena *arena, int rank) {
    struct wait_chain chain = load_chain(&arena->blocks[rank].flight_record.chain);
    /* Where ranks are threads, the main thread says nothing of the one that is awaited. */
    if (chain.process == process_unique_id())
        chain.length[DEADLOCK_LIKELY] = 0;
    /* What a remote rank has sent may still be on its way. */
    if (!topology_is_here(&arena->topology, rank))
        chain.length[DEADLOCK_CERTAIN] = 0;
    return chain;
}

/* Only a rank that has not made the call must wake for it to go on. */
static struct wait_chain awaited_by_collective(const struct arena *arena, int64_t sequence) {
    struct wait_chain chain = {0};
    for (int rank = 0; rank < arena->size; rank++)
        if (rank != arena->rank &&
            !counter_reached(atomic_load(&arena_header(arena, rank, sequence)->sequence),
                             (uint32_t)sequence))
            combine(&chain, chain_of_rank(arena, rank), true);
    return chain;
}

/* A device's work ends by itself, or waits in ways that the host cannot see. */
static bool depends_on_device(const struct run *run) {
    return run->op.device &&
           (run->record.is_stream_ordered || run->record.what.by_kernel ||
            atomic_load(&run->awaits_stream) || atomic_load(&run->device.proxy_jobs));
}

static struct wait_chain awaited_by_ops(const struct sched *sched) {
    const struct arena *arena = sched->exec.arena;
    struct ranks peers = {0};
    const struct run *run;
    TAILQ_FOREACH (run, &sched->runs, in_flight) {
        if (depends_on_device(run))
            return (struct wait_chain){0};
        if (is_collective(&run->record))
            continue;
        peers = ranks_or(peers, run->op.plan.peer == FERRY_ANY_RANK ? arena->topology.everyone
                                                                    : only_rank(run->op.plan.peer));
    }
    /* Collectives end in order, so the oldest stands for all. */
    run = sched->collectives.runs.first;
    struct wait_chain chain = run ? awaited_by_collective(arena, run->op.plan.sequence) : endless;
    if (!run && !any_rank(peers))
        return (struct wait_chain){0};
    if (count_ranks(peers) > 1)
        remove_rank(&peers, arena->rank);
    FOR_EACH_RANK (peer, peers)
        combine(&chain, chain_of_rank(arena, peer), false);
    return chain;
}

/* ---- The process ---- */

static void add_communicator(struct notes *notes, void *chain) {
    struct sched *sched = (void *)((char *)notes - offsetof(struct sched, notes));
    if (sched_is_busy(sched))
        combine(chain, load_chain(&sched->deadlock.awaited), false);
}

static void show_chain(struct notes *notes, void *chain) {
    store_words(&arena_own_block(notes->context->arena)->flight_record.chain, chain,
                sizeof(struct wait_chain));
}

/* `chain` is what the calling communicator awaits. */
static bool extend_and_show(struct wait_chain *chain) {
    enum blockage blockage = process_blockage();
    if (!notes_visit(add_communicator, chain))
        return false;
    uint32_t *length = chain->length;
    length[DEADLOCK_LIKELY] = blockage >= MAIN_THREAD_BLOCKED ? length[DEADLOCK_LIKELY] + 1 : 0;
    length[DEADLOCK_CERTAIN] = blockage == ALL_THREADS_BLOCKED ? length[DEADLOCK_CERTAIN] + 1 : 0;
    chain->process = process_unique_id();
    add_rank(&chain->members, (int)(chain->process % FERRY_MAX_RANKS));
    return notes_visit(show_chain, chain);
}

/* The margin is for processes that share a bit of the filter. */
static uint32_t longest_without_cycle(const struct wait_chain *chain) {
    return 2 * (uint32_t)count_ranks(chain->members) + 4;
}

void deadlock_tick(struct sched *sched) {
    struct deadlock_watch *watch = &sched->deadlock;
    const struct watchdog *watchdog = &sched->watchdog;
    if (watchdog->uptime - watchdog->moved_at < watch->patience) {
        if (watch->next_look)
            store_words(&watch->awaited, &(struct wait_chain){0}, sizeof watch->awaited);
        watch->next_look = 0;
        watch->has_told = false;
        return;
    }
    if (watchdog->uptime < watch->next_look || arena_has_failed(sched->exec.arena))
        return;
    watch->next_look = watchdog->uptime + LOOK_INTERVAL;
    struct wait_chain chain = awaited_by_ops(sched);
    chain.good_until = clock_now() + CHAIN_LIFETIME;
    store_words(&watch->awaited, &chain, sizeof chain);
    const struct stall *stall = watchdog_stall(watchdog);
    if (!extend_and_show(&chain) || !any_rank(stall->ranks))
        return;
    uint32_t limit = longest_without_cycle(&chain);
    if (chain.length[DEADLOCK_CERTAIN] > limit) {
        struct text text = {0};
        text_add_stall(&text, sched->exec.arena, stall, "is deadlocked");
        arena_fail(sched->exec.arena, fail(FERRY_TIMEOUT, "%s", text.string));
    } else if (chain.length[DEADLOCK_LIKELY] > limit + 4 && !watch->has_told) {
        watchdog_log_stall(watchdog, "seems to be deadlocked");
        watch->has_told = true;
    }
}

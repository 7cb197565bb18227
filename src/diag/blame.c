#include "diag/blame.h"

#include "base/process_state.h"
#include "base/shared_words.h"
#include "shm/liveness.h"

#include <stdio.h>
#include <string.h>

/* Flight records come from other hosts several times as often. */
#define TELLING_SILENCE (750 * MILLISECOND)

struct ranks ranks_at_fault(const struct ranks awaited[], struct ranks ranks) {
    struct ranks at_fault = {0}, seen = ranks;
    for (int rank; (rank = lowest_rank(ranks)) >= 0;) {
        if (!any_rank(without_rank(awaited[rank], rank)))
            add_rank(&at_fault, rank);
        ranks = ranks_or(without_rank(ranks, rank), ranks_minus(awaited[rank], seen));
        seen = ranks_or(seen, awaited[rank]);
    }
    return at_fault;
}

void blame_add_note(struct text *text, const struct arena *arena, int rank, const char *lead) {
    struct cross_comm_note note;
    load_words(&note, &arena->blocks[rank].note, sizeof note);
    if (note.good_until > clock_now())
        text_add(text, "%s%.*s", lead, (int)sizeof note.words, note.words);
}

/* ---- A wait ---- */

struct scene {
    const struct arena *arena;
    struct ranks awaited[FERRY_MAX_RANKS];
    struct ranks stopped;
};

static bool is_stopped(const struct arena *arena, int rank) {
    if (topology_is_here(&arena->topology, rank))
        return rank != arena->rank && process_is_stopped(liveness_pid(arena->fd, rank));
    /* Its flight record comes by way of its relay rank, so a silence may be the relay rank's. */
    int relay = topology_relay(&arena->topology, arena->topology.host, rank);
    return atomic_load(&arena->blocks[rank].heard_at) < clock_now() - TELLING_SILENCE &&
           (relay == arena->rank || !(arena_has_departed(arena, relay) ||
                                      process_is_stopped(liveness_pid(arena->fd, relay))));
}

static void look_at_ranks(struct scene *scene) {
    const struct arena *arena = scene->arena;
    for (int rank = 0; rank < arena->size; rank++) {
        struct flight_record flight_record;
        flight_record_read(&arena->blocks[rank].flight_record, &flight_record);
        if (is_stopped(arena, rank))
            add_rank(&scene->stopped, rank);
        else
            scene->awaited[rank] = flight_record_awaited(&flight_record, arena->size);
    }
}

/* Those of `ranks` that are `preferred`, or else all of them. */
static struct ranks preferring(struct ranks ranks, struct ranks preferred) {
    return any_rank(ranks_and(ranks, preferred)) ? ranks_and(ranks, preferred) : ranks;
}

static void add_doings(struct text *text, const struct scene *scene, int rank) {
    const struct rank_map *rank_map = scene->arena->rank_map;
    struct flight_record flight_record;
    flight_record_read(&scene->arena->blocks[rank].flight_record, &flight_record);
    bool has_finished_one = flight_record.last_finished.outcome != OUTCOME_NO_CALL;
    text_add(text, has_finished_one ? "last finished " : "has finished no call");
    if (has_finished_one)
        text_add_op(text, rank_map, &flight_record.last_finished);
    struct ranks peers = without_rank(scene->awaited[rank], rank);
    const struct rank_block *block = &scene->arena->blocks[rank];
    if (has_rank(&scene->stopped, rank) && topology_is_here(&scene->arena->topology, rank)) {
        text_add(text, " and is stopped, by a signal or a debugger");
    } else if (has_rank(&scene->stopped, rank)) {
        text_add(text, " and is stopped, or cut off, on %.*s", (int)sizeof block->host,
                 block->host);
    } else if (any_rank(scene->awaited[rank])) {
        text_add(text, " and waits for %s", any_rank(peers) ? "" : "its own device");
        if (any_rank(peers))
            text_add_ranks(text, rank_map, peers);
        text_add(text, " in ");
        text_add_op(text, rank_map, &flight_record.stall.call);
    } else {
        blame_add_note(text, scene->arena, rank, " and ");
    }
}

/* For ranks that all wait for each other. A GPU's other work may be stuck behind a gate. */
static void suggest_host_order(struct text *text, const struct scene *scene) {
    const struct arena *arena = scene->arena;
    int gated = -1;
    bool awaits_message = false;
    for (int rank = 0; rank < arena->size; rank++) {
        struct flight_record flight_record;
        flight_record_read(&arena->blocks[rank].flight_record, &flight_record);
        if (any_rank(scene->awaited[rank]) && flight_record.stall.call.is_stream_ordered)
            gated = rank;
        awaits_message |=
            any_rank(scene->awaited[rank]) && !is_collective(&flight_record.stall.call);
    }
    if (gated >= 0 && awaits_message)
        text_add(text,
                 "; rank %d's GPU waits at a gate in its collective, which can hold up its other "
                 "work, such as a kernel's first launch (FERRY_ORDER=host has no gates)",
                 global_rank(arena->rank_map, gated));
}

void blame_wait(struct text *text, const struct arena *arena, struct ranks missing) {
    remove_rank(&missing, arena->rank);
    if (!any_rank(missing)) {
        text_add(text, "its own earlier work");
        return;
    }
    struct scene scene = {.arena = arena};
    look_at_ranks(&scene);
    /* What comes from another host, its flight record too, is stuck while the relay rank is
     * stopped. */
    FOR_EACH_RANK (rank, missing)
        if (has_rank(&scene.stopped, topology_relay(&arena->topology, arena->topology.host, rank)))
            add_rank(&missing, topology_relay(&arena->topology, arena->topology.host, rank));
    scene.awaited[arena->rank] = missing;
    struct ranks at_fault = ranks_at_fault(scene.awaited, missing);
    /* The rest are only held up themselves. */
    struct ranks named = preferring(preferring(missing, at_fault), scene.stopped);
    int example = lowest_rank(named);
    text_add_ranks(text, arena->rank_map, named);
    if (count_ranks(named) == 1)
        text_add(text, ", which ");
    else
        text_add(text, ", of which rank %d ", global_rank(arena->rank_map, example));
    add_doings(text, &scene, example);
    /* One that is stopped may hold this group up by way of another. */
    struct ranks causes = any_rank(scene.stopped) ? scene.stopped : at_fault;
    if (any_rank(causes) && !has_rank(&causes, example)) {
        int cause = lowest_rank(causes);
        text_add(text, "; rank %d ", global_rank(arena->rank_map, cause));
        add_doings(text, &scene, cause);
    }
    if (!any_rank(causes))
        suggest_host_order(text, &scene);
}

/* ---- The last calls ---- */

enum { LISTED_CALLS = 8 };

/* Starts a little before the first unfinished call, however many have been issued since. */
static void list_calls(struct text *text, const struct arena *arena, int rank) {
    struct flight_record flight_record;
    flight_record_read(&arena->blocks[rank].flight_record, &flight_record);
    uint64_t end = flight_record.totals.begun, first = end - MIN(end, RECORDED_OPS), open = first;
    while (open < end && flight_record.calls[open % RECORDED_OPS].outcome == OUTCOME_FINISHED)
        open++;
    if (end - first > LISTED_CALLS)
        first = MIN(open - MIN(open - first, LISTED_CALLS / 2), end - LISTED_CALLS);
    uint64_t count = MIN(end - first, LISTED_CALLS);
    for (uint64_t place = first; place < first + count; place++) {
        const struct op_record *call = &flight_record.calls[place % RECORDED_OPS];
        text_add(text, "ferry:     ");
        text_add_whole_op(text, arena->rank_map, call);
        text_add(text, "%s%s\n", call->what.on_device ? ", in device memory" : "",
                 call->outcome == OUTCOME_FINISHED ? "" : " (unfinished)");
    }
    if (end - first > count)
        text_add(text, "ferry:     and %d later\n", (int)(end - first - count));
    if (!end)
        text_add(text, "ferry:     none\n");
}

void blame_list_calls(char *lines, size_t capacity, const struct arena *arena) {
    static const char no_room[] = "ferry:   the other ranks' calls do not fit here\n";
    *lines = '\0';
    struct ranks unlisted = arena->topology.here;
    FOR_EACH_RANK (rank, unlisted) {
        struct text calls = {0}, ranks = {0};
        struct ranks alike = only_rank(rank);
        list_calls(&calls, arena, rank);
        remove_rank(&unlisted, rank);
        FOR_EACH_RANK (other, unlisted) {
            struct text theirs = {0};
            list_calls(&theirs, arena, other);
            if (strcmp(calls.string, theirs.string) == 0)
                add_rank(&alike, other);
        }
        unlisted = ranks_minus(unlisted, alike);
        text_add_ranks(&ranks, arena->rank_map, alike);
        size_t length = strlen(lines);
        int added = snprintf(lines + length, capacity - length, "ferry:   last calls of %s:\n%s",
                             ranks.string, calls.string);
        if ((size_t)added + sizeof no_room >= capacity - length) {
            memcpy(lines + length, no_room, sizeof no_room);
            return;
        }
    }
}
